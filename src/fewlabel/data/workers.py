"""Work on many files, shared among processes where that repays starting them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fewlabel.core.progress import progress_bar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

# Each chunk of decoded files becomes one memory map, and each map holds a file descriptor.
MOST_CHUNKS = 64
WORTH_PROCESSES = 3000  # in small files; a worker takes about a second to import its libraries


def in_chunks(
    work: Callable[[Sequence[Job]], Outcome], jobs: Sequence[Job], title: str, weight: float = 0
) -> Iterator[Outcome]:
    """The outcome of `work` on each chunk of `jobs`, in order. `weight` is the bulk of them, in small files."""
    if not jobs:
        return
    parallel = len(jobs) > 1 and len(jobs) + weight >= WORTH_PROCESSES
    size = math.ceil(len(jobs) / (MOST_CHUNKS if parallel else 8))
    chunks = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    outcomes: Iterator[Outcome] = map(work, chunks)
    if parallel:
        from joblib import Parallel, delayed

        pool = Parallel(n_jobs=-1, return_as="generator", batch_size=1, idle_worker_timeout=2)
        outcomes = pool(delayed(work)(chunk) for chunk in chunks)
    with progress_bar(title, len(jobs)) as advance:
        for outcome, chunk in zip(outcomes, chunks, strict=True):
            advance(len(chunk))
            yield outcome
