"""MNE's `Epochs` as arrays. MNE is never imported here: whoever holds such an object already has."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fewlabel.core.errors import UserError, require_among
from fewlabel.data.channels import eeg_among

FIFF_UNITS = {107: "V", 112: "T", 201: "T/m"}


def epochs_in(x: object) -> list[Any]:
    """`x` as a list of `Epochs`, or an empty one if it is something else. scikit-learn's indexing makes such lists."""
    mne, pieces = sys.modules.get("mne"), list(x) if isinstance(x, list | tuple) else [x]
    return pieces if mne and all(isinstance(it, mne.BaseEpochs) for it in pieces) else []


def arrays_of(pieces: Sequence[Any], channels: Sequence[str] | None) -> dict[str, Any]:
    """The `x`, `label`, `channels`, `rate` and `unit` of `from_arrays`, for these `channels` or else the usual."""
    first = pieces[0]
    if len({(it.info["sfreq"], len(it.times), tuple(it.ch_names)) for it in pieces}) > 1:
        raise UserError("These Epochs differ in their channels, rate or length. Join them with mne.concatenate_epochs.")
    bad = {name for it in pieces for name in it.info["bads"]}
    kinds = dict(zip(first.ch_names, first.get_channel_types(), strict=True))
    if channels is None:
        channels = [name for name in _usual(first, kinds) if name not in bad]
    names = [require_among("channel", str(name), kinds) for name in channels]
    if not names:
        raise UserError("These Epochs have no good channel. Name some with channels=, or interpolate the bad ones.")
    picks = [first.ch_names.index(name) for name in names]
    x = np.concatenate([it.get_data(picks, verbose="error") for it in pieces])
    return {
        "x": x,
        "label": event_names(pieces),  # only now: reading is what drops rejected epochs
        "channels": [_spelt(name, kinds[name]) for name in names],
        "rate": first.info["sfreq"],
        "unit": [FIFF_UNITS.get(first.info["chs"][at]["unit"], "") for at in picks],
    }


def event_names(pieces: Sequence[Any]) -> list[str] | None:
    """Each epoch's name in `event_id`. None if all have one bare code, as the pieces of a plain recording do."""
    names = {code: name for it in pieces for name, code in it.event_id.items()}
    if len(names) == 1 and all(name == str(code) for code, name in names.items()):
        return None
    own = [{code: name for name, code in it.event_id.items()} for it in pieces]  # files may number their events anew
    return [named[code] for it, named in zip(pieces, own, strict=True) for code in it.events[:, 2]]


def _usual(epochs: Any, kinds: dict[str, str]) -> list[str]:
    """MNE's data channels, such as EEG and MEG. Without any, all but the triggers, which spell out the label."""
    try:
        wanted = set(epochs.get_channel_types(only_data_chs=True))
    except ValueError:
        wanted = set()
    return [name for name, kind in kinds.items() if kind in (wanted or set(kinds.values()) - {"stim"})]


def _spelt(name: str, kind: str) -> str:
    """Names say what is recorded, so one that does not gains MNE's word for it."""
    return f"EEG {name}" if kind == "eeg" and name not in eeg_among([name, "EEG"]) else name
