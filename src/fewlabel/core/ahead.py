"""Reading ahead, so that a disk and a device work at the same time."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

DEPTH = 3


def ahead[Job, Outcome](read: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
    """As `map`, but threads work on the next few jobs while each outcome is being used."""
    readers, begun = ThreadPoolExecutor(DEPTH), deque[Future[Outcome]]()
    try:
        for job in jobs:
            begun.append(readers.submit(contextvars.copy_context().run, read, job))
            if len(begun) > DEPTH:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        readers.shutdown(wait=False, cancel_futures=True)
