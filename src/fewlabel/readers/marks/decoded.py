"""The label files that were decoded lately."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from fewlabel.readers.formats.recent import Recent

MOST_BYTES = 256_000_000
ENTRY_BYTES = 10_000  # charged on top, so that the number of entries is bounded too


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


class Decoded:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.recent: Recent[Any] = Recent(MOST_BYTES)
        self._making = [threading.Lock() for _ in range(64)]

    def get[Value: Weighed](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Threads that want the same file wait for one of them to decode it, which may take seconds."""
        with self._making[hash(key) % len(self._making)]:
            if (known := self.recent.get(key)) is not None:
                return known
            value = make()
            return self.recent.put(key, value, value.nbytes + ENTRY_BYTES)


DECODED = Decoded()
if hasattr(os, "register_at_fork"):  # a child would inherit locks that no thread of its own will release
    os.register_at_fork(after_in_child=DECODED.clear)
