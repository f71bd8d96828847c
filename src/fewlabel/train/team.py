"""Several processes on one job. The first runs the command, and hands the others their shares of its heavy work.

So only one reads the files, builds the cache, makes decisions and writes results, and no two can disagree.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous

from fewlabel.core.errors import PassingError, UserError
from fewlabel.core.progress import quietly
from fewlabel.train.parcels import own_card, packed, unpacked

PATIENCE = timedelta(days=30)  # the others wait while the first reads files; one that dies is noticed at once
PARTING_SECONDS = 10


class SharedError(UserError):
    """One that all processes meet at the same step, so that they can go on together after it."""


class Place(NamedTuple):
    """Which of how many processes this one is, in the work at hand."""

    process: int = 0
    processes: int = 1

    def agreed(self, value: Any) -> Any:
        """The first process's `value`."""
        if self.processes == 1:
            return value
        values = [value]
        distributed.broadcast_object_list(values, 0, _team.talk)
        return values[0]


ALONE = Place()


@dataclass
class _Team:
    talk: Any = None  # the group for messages, which pass between hosts
    free: int = 1


_team = _Team()


def free_processes() -> int:
    """How many would take part in `together`: this one alone, if the others are busy or there are none."""
    return _team.free


def together[Outcome](work: Callable[..., Outcome], *arguments: Any, **own: Any) -> list[Outcome]:
    """Each process's outcome of `work(place, *arguments)`. The others get copies. Only this one gets `own`."""
    place, _team.free = Place(0, _team.free), 1
    try:
        place.agreed(packed((work, arguments)))
        outcomes = _gathered(place, work(place, *arguments, **own))
    except SharedError:
        _team.free = place.processes
        raise
    _team.free = place.processes
    return outcomes


def _gathered[Outcome](place: Place, outcome: Outcome) -> list[Outcome]:
    parcels: list[Any] = [None] * place.processes
    first = place.process == 0
    distributed.gather_object(None if first else packed(outcome), parcels if first else None, 0, _team.talk)
    return [outcome, *map(unpacked, parcels[1:])] if first else []


def as_launched(command: Callable[[], object]) -> None:
    """Take the part that torchrun, or `on_all_cards`, gave this process. Only the first runs `command`."""
    process, processes = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with _joined(Place(process, processes), os.environ.get("FEWLABEL_MEETING")) as place:
        if not process:
            command()
            return
        with quietly():
            while parcel := place.agreed(None):
                work, arguments = unpacked(parcel)
                with suppress(SharedError):
                    _gathered(place, work(place, *arguments))
                del work, arguments


@contextmanager
def on_all_cards(device: str) -> Iterator[None]:
    """With `device` "all", a process for each other GPU of this machine helps inside the block."""
    cards = torch.cuda.device_count() if device == "all" and _team.talk is None else 1
    with helped_by(cards - 1):
        yield


@contextmanager
def helped_by(others: int) -> Iterator[None]:
    if others < 1:
        yield
        return
    with tempfile.TemporaryDirectory() as folder, _on_loopback():
        meeting = Path(folder, "meeting").as_uri()
        shared = {**os.environ, "WORLD_SIZE": str(others + 1), "FEWLABEL_MEETING": meeting}
        helpers = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", "fewlabel"],
                env=shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(process)),
                process_group=0,  # Ctrl-C is for this one, which then ends them
            )
            for process in range(1, others + 1)
        ]
        try:
            with _joined(Place(0, others + 1), meeting):
                yield
        finally:
            _end(helpers)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Processes of one machine need listen to no other."""
    unset = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "lo"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def _end(helpers: Sequence[subprocess.Popen[bytes]]) -> None:
    for helper in helpers:
        with suppress(subprocess.TimeoutExpired):
            helper.wait(PARTING_SECONDS if _team.free > 1 else 0)
        helper.kill()
        helper.wait()
    _team.free = 1
    if distributed.is_initialized():  # after a failure, and only now that no exchange can be waiting
        distributed.destroy_process_group()


@contextmanager
def _joined(place: Place, meeting: str | None) -> Iterator[Place]:
    """Without a file for the `meeting`, they meet where torchrun says."""
    cards = torch.cuda.device_count()
    if own_card().index < cards:
        torch.cuda.set_device(own_card())
    backend = "cpu:gloo,cuda:nccl" if cards else "gloo"
    store = None if meeting else _store_of_this_attempt(place)
    distributed.init_process_group(backend, meeting, rank=place.process, world_size=place.processes, store=store)
    _team.talk = distributed.new_group(backend="gloo", timeout=PATIENCE)
    _team.free = 1 if place.process else place.processes
    try:
        yield place
    except RuntimeError as error:
        if not re.search("gloo|nccl", str(error), re.IGNORECASE):
            raise
        cause = re.sub(r"^\[.*?\] ", "", str(error)).partition("\n")[0].partition(". ")[0][:200]
        raise PassingError(f"Another process of this job stopped ({cause}). Repeat the command to go on.") from error
    finally:
        dismissed = _team.free > 1  # else the others are in the middle of work that has failed
        if dismissed:
            place.agreed(None)
        if dismissed or not sys.exception():
            distributed.destroy_process_group()
        _team.talk = None


def _store_of_this_attempt(place: Place) -> Any:
    """torchrun's store outlives a restart, and still holds the addresses of the processes that died."""
    store, *_ = next(rendezvous("env://", *place))
    return distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)  # type: ignore[attr-defined]
