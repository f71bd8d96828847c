"""Files of named arrays: which is the signal, which way round it lies, and what the others say of it."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import some
from fewlabel.readers.formats.arrays import COLUMNS, MOST_NAMELESS_CHANNELS, Arrays, Stored
from fewlabel.readers.formats.clock import Clock, clock_of
from fewlabel.readers.formats.naming import roles, seconds_per_unit, words
from fewlabel.readers.sheet import as_text
from fewlabel.readers.source import MOST_RECORDS, File, Header, require_at_most

Variables = Mapping[str, Stored]  # by path; an attribute's is that of its owner, a slash, and its name

# Customary names, in lower case with nothing between their words.
FACTS = {
    "rate": "rate fs sfreq srate sr hz fsample samplerate samplingrate samplingfrequency samplefrequency samplingfreq",
    "channels": "channels channelnames chnames channames channellabels chlabels leads leadnames signame columns",
    "unit": "unit units",
}
SIGNAL_NAMES = {"x", "signal", "signals", "sig", "data", "val", "samples", "waveform", "ecg", "eeg", "emg", "ppg"}
LEAST_SAMPLES = 9  # a shorter array is a setting
MOST_CHANNELS_UNNAMED = 256
FILE_NUMBER = re.compile(r"^[A-Za-z]?(\d{3,})_(?=\D)")  # as in X097_DE_time, of the CWRU bearing data
AS_COHORT = "save the records as x, of shape (items, channels, time)"


class _Content(NamedTuple):
    arrays: Arrays
    single: bool = False  # one recording, rather than many records
    times: tuple[str, Stored] | None = None


class ArrayFile(File):
    """One recording, or many records, in a format of named arrays."""

    version = 2
    records_first = True  # whether custom puts the records on the first of three axes

    @abstractmethod
    def variables(self) -> Variables:
        """Every array in the file. No handle stays open."""

    def describe(self) -> Header:
        content = self._content()
        header = content.arrays.describe()
        if clock := _clock(content):
            if header.rate and clock.rate and not math.isclose(header.rate, clock.rate, rel_tol=0.01):
                raise ValueError(f"it states {header.rate:g} Hz, but its times give {clock.rate:g} Hz. Remove one")
            channels = tuple(channel._replace(rate=header.rate or clock.rate) for channel in header.channels)
            return Header(channels, clock.samples, gaps=clock.gaps)
        return header._replace(records=None) if content.single else header

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        content = self._content()
        values, clock = content.arrays.read(channels), _clock(content)
        return [clock.place(channel) for channel in values] if clock else values

    def columns(self) -> pd.DataFrame:
        return self._content().arrays.columns()

    def _content(self) -> _Content:
        variables = _of_this_file(self.variables(), self.path.stem)
        signals = _signals(variables)
        facts = {fact: values for fact in FACTS if (values := _fact(variables, signals, fact)) is not None}
        columns = {_key(name): array for name, array in variables.items() if _key(name) in COLUMNS}
        key, x = _key(signals[0]), variables[signals[0]]
        if "y" in variables and x.shape and _length(variables["y"]) == x.shape[0]:
            columns.setdefault("label", variables["y"])
        names = np.size(facts.get("channels", ()))
        if len(signals) > 1 or (FILE_NUMBER.match(signals[0]) and _length(x)):
            facts["channels"] = np.array([FILE_NUMBER.sub("", name.rpartition("/")[2]) for name in signals])
            vectors = [variables[name] for name in signals]
            shape = (1, len(vectors), math.prod(x.shape))
            x = Stored(shape, x.dtype, lambda: np.stack([np.ravel(vector) for vector in vectors])[None])
        elif len(x.shape) > 2 or (key == "x" and _rows_are_items(x, columns, names)):
            if key != "x":
                x = self._records(x, names, columns)
            columns = {name: _upright(array, x.shape[0]) for name, array in columns.items()}
            return _Content(Arrays({"x": x, **facts, **columns}))
        else:
            x = _recording(x, names, variables)
        times = [
            (name, array)
            for (name, array), role in zip(variables.items(), _roles(variables), strict=True)
            if role == "time" and array.dtype.kind in "fiu" and _length(array) == x.shape[-1]
        ]
        return _Content(Arrays({"x": x, **facts}), single=True, times=times[0] if times else None)

    def _records(self, x: Stored, names: int, columns: Variables) -> Stored:
        """(records, channels, time), from records first and the other two either way."""
        if len(x.shape) > 3:
            raise ValueError(f"its signal has the shape {x.shape}. Give it three axes at most")
        confirmed = any(_length(array) == x.shape[0] for array in columns.values()) or (names and names != x.shape[0])
        if not (self.records_first or confirmed):
            raise ValueError(
                f"nothing says which axis of {x.shape} counts the records. Name the channels, or {AS_COHORT}"
            )
        if _time_is_last(x.shape[1:], names):
            return x
        return Stored((x.shape[0], x.shape[2], x.shape[1]), x.dtype, lambda: x.load().swapaxes(1, 2))


def held(value: object) -> Stored:
    """A value that has been read already."""
    array = np.asarray(value)
    return Stored(array.shape, array.dtype, partial(np.asarray, array))


def _of_this_file(variables: Variables, stem: str) -> Variables:
    """Less those with another file's number, where some have this file's."""
    numbers = {name: int(match[1]) for name in variables if (match := FILE_NUMBER.match(name))}
    if not stem.isdecimal() or int(stem) not in numbers.values():
        return variables
    return {name: array for name, array in variables.items() if numbers.get(name, int(stem)) == int(stem)}


def _key(name: str) -> str:
    return "".join(words(name.rpartition("/")[2]))


def _roles(variables: Variables) -> Sequence[str]:
    return roles([name.rpartition("/")[2] for name in variables])


def _length(array: Stored) -> int | None:
    """Of a vector, which MATLAB stores as one row or one column."""
    size = math.prod(array.shape)
    return size if size in array.shape and len(array.shape) < 3 else None


def _upright(array: Stored, items: int) -> Stored:
    return Stored((items,), array.dtype, lambda: array.load().ravel()) if _length(array) == items else array


def _signals(variables: Variables) -> list[str]:
    """The one array that is the signal, or the vectors that are its channels."""
    if cohorts := [name for name in ("x", "X") if name in variables and len(variables[name].shape) > 2]:
        return cohorts[:1]
    facts = " ".join(FACTS.values()).split()
    names = [
        name
        for (name, array), role in zip(variables.items(), _roles(variables), strict=True)
        if (role == "channel" or _key(name) in SIGNAL_NAMES) and _key(name) not in facts
        if array.dtype.kind in "fiu" and max(array.shape, default=0) >= LEAST_SAMPLES
        if name.rpartition("/")[0] not in variables
    ]
    if not names:
        raise ValueError(
            f"it holds no array of samples, only: {some(variables, 12) or 'nothing'}. Name the signal `signal`"
        )
    kinds = {(name.rpartition("/")[0], _length(variables[name]), *FILE_NUMBER.findall(name)) for name in names}
    if len(names) == 1 or (len(kinds) == 1 and _length(variables[names[0]])):
        return names
    usual = [
        name for name in names if _key(name) in SIGNAL_NAMES and (_key(name) != "x" or not _length(variables[name]))
    ]
    # Another vector of its length would be a second channel, and be lost.
    lengths = [_length(variables[name]) for name in names]
    if len(usual) == 1 and ((length := _length(variables[usual[0]])) is None or lengths.count(length) == 1):
        return usual
    listed = some((f"{name} {variables[name].shape}" for name in names), 8)
    raise ValueError(f"any of these could be the signal: {listed}. Keep one, or name it `signal`")


def _fact(variables: Variables, signals: list[str], fact: str) -> NDArray[Any] | None:
    """The rate, names or units of the signals, by their own attributes or else by the rest of the file."""
    stated = {name: name.rpartition("/")[0] for name in variables if _key(name) in FACTS[fact].split()}
    found = []
    for signal in signals:
        own = [name for name, owner in stated.items() if owner == signal]
        around = [name for name, owner in stated.items() if owner not in variables]
        near = [name for name in around if stated[name] == signal.rpartition("/")[0]]
        values = {name: _values(variables[name], fact) for name in own or near or around}
        if len(distinct := {value for value in values.values() if value}) > 1:
            raise ValueError(f"{some(values)} disagree. Keep one")
        found.append(distinct.pop() if distinct else ())
    if not any(found):
        return None
    if len(set(found)) == 1 and (fact != "rate" or len(found[0]) == 1):
        return np.array(found[0]).squeeze()
    if fact == "rate":
        raise ValueError("its channels state different rates. Save each rate in its own file, or use EDF")
    return np.array([values[0] if values else "" for values in found])


def _values(array: Stored, fact: str) -> tuple[object, ...]:
    require_at_most(math.prod(array.shape), MOST_RECORDS, f"values for its {fact}")
    values = np.ravel(array)
    if fact == "rate":
        try:
            return tuple({float(as_text(value).casefold().removesuffix("hz")) for value in values})
        except ValueError:
            raise ValueError("its rate is not a number of samples a second") from None
    if values.size == 1:  # a number counts the channels; a text may list them
        return () if values.dtype.kind in "fiu" else tuple(map(str.strip, as_text(values[0]).split(",")))
    return tuple(map(as_text, values))


def _rows_are_items(x: Stored, columns: Variables, names: int) -> bool:
    """Whether an `x` of up to two axes is the (items, time) of a cohort."""
    if len(x.shape) < 2:
        return False
    if any(math.prod(array.shape) > 1 for array in columns.values()):
        return True
    return min(x.shape) > 1 and (names == 1 or (not names and min(x.shape) > MOST_NAMELESS_CHANNELS))


def _recording(x: Stored, names: int, variables: Variables) -> Stored:
    """(1, channels, time), from a vector or a matrix."""
    if length := _length(x):
        return Stored((1, 1, length), x.dtype, lambda: x.load().reshape(1, 1, -1))
    count, samples = x.shape if (time_last := _time_is_last(x.shape, names)) else x.shape[::-1]
    for (name, array), role in zip(variables.items(), _roles(variables), strict=True):
        per_item = _length(array) == count or (_length(array) == samples and count > MOST_NAMELESS_CHANNELS)
        if not names and per_item and role in ("label", "person"):
            raise ValueError(
                f"{name} suggests that the signal {x.shape} is many records. If so, {AS_COHORT}; if not, list the "
                "channels' names as `channels`"
            )
    return Stored((1, count, samples), x.dtype, lambda: (x.load() if time_last else x.load().T)[None])


def _time_is_last(shape: tuple[int, ...], names: int) -> bool:
    """Of two axes, time is the one that the channels' names do not fit, or else the longer."""
    if shape[0] == shape[1] or (names not in shape and min(shape) > MOST_CHANNELS_UNNAMED):
        raise ValueError(f"either axis of {shape} could be time. Name the channels, or {AS_COHORT}")
    return shape[0] == names if names in shape else shape[0] < shape[1]


def _clock(content: _Content) -> Clock | None:
    if content.times is None:
        return None
    name, stamps = content.times
    return clock_of(np.ravel(stamps), seconds_per_unit(name.rpartition("/")[2]))
