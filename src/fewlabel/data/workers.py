"""Work on many files, shared among processes where that repays starting them."""

import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from itertools import pairwise

from fewlabel.core.errors import UserError
from fewlabel.core.garbage import accumulating
from fewlabel.core.progress import progress_bar

# Each chunk of decoded files becomes one memory map, and each map holds a file descriptor.
MOST_CHUNKS, USUAL_CHUNK = 64, 256
WORTH_PROCESSES = 1.5  # seconds of work to come; a process takes most of one to import its libraries
IDLE_SECONDS = 3
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_pools: list[Executor] = []  # one at most


def in_chunks[Job, Outcome](
    work: Callable[[Sequence[Job]], Outcome], jobs: Sequence[Job], title: str
) -> Iterator[Outcome]:
    """The outcome of `work` on each chunk of `jobs`, in order. This process takes its share of them."""
    size = max(
        math.ceil(len(jobs) / MOST_CHUNKS), min(len(jobs) // (4 * (os.process_cpu_count() or 1)), USUAL_CHUNK), 1
    )
    # The first chunk is one job, since its time may be only that of importing a library.
    waiting = deque(jobs[start:end] for start, end in pairwise([0, *range(1, len(jobs), size), len(jobs)]) if end)
    begun: deque[tuple[int, Future[Outcome]]] = deque()
    seconds: list[float] = []
    with progress_bar(title, len(jobs)) as advance:
        while waiting or begun:
            telling = seconds[1:] or [it for it in seconds if it > WORTH_PROCESSES]
            if telling and (begun or min(telling) * len(waiting) > WORTH_PROCESSES):
                begun += _handed_out(work, waiting, sum(not it.done() for _, it in begun))
            if waiting:
                begun.append((len(chunk := waiting.popleft()), Future()))
                started = time.perf_counter()
                begun[-1][1].set_result(work(chunk))
                seconds.append(time.perf_counter() - started)
            while begun and (begun[0][1].done() or not waiting):
                count, future = begun.popleft()
                if isinstance(future.exception(), BrokenExecutor):
                    dismiss()
                    raise UserError(f"{title} stopped: a process died, for want of memory or on a damaged file.")
                yield future.result()
                advance(count)


def _handed_out[Job, Outcome](
    work: Callable[[Sequence[Job]], Outcome], waiting: deque[Sequence[Job]], running: int
) -> list[tuple[int, Future[Outcome]]]:
    """Take chunks from `waiting` until each other core has one in hand and two to come, or its share of the last."""
    from joblib import cpu_count

    others = min(cpu_count(), MOST_CHUNKS // 2) - 1
    wanted = min(3 * others, (len(waiting) + running) * others // (others + 1)) - running
    chunks = [waiting.popleft() for _ in range(wanted)]
    return [(len(chunk), _pool(others).submit(_elsewhere, work, chunk)) for chunk in chunks]


def dismiss() -> None:
    """Give the other processes' memory back now, rather than when they have been idle for a while."""
    while _pools:
        _pools.pop().shutdown(wait=False)


def _pool(processes: int) -> Executor:
    """Our own, since joblib would take loky's shared one for its. Ctrl-C is for the first process alone."""
    from joblib.externals.loky import ProcessPoolExecutor

    if not _pools:
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        _pools.append(ProcessPoolExecutor(processes, timeout=IDLE_SECONDS, env=ONE_THREAD, **deaf))
    return _pools[0]


@accumulating()
def _elsewhere[Job, Outcome](work: Callable[[Sequence[Job]], Outcome], chunk: Sequence[Job]) -> Outcome:
    return work(chunk)
