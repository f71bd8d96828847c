"""What was opened or decoded lately, under a limit."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path


class Recent[Value]:
    """A cache that threads share. The newest value stays even if it alone weighs more than `most`."""

    def __init__(self, most: int) -> None:
        self.most, self.weight = most, 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, weight: int = 1) -> Value:
        with self._lock:
            self.drop(key)
            self._entries[key] = value, weight
            self.weight += weight
            while self.weight > self.most and len(self._entries) > 1:
                self.drop(next(iter(self._entries)))
        return value

    def drop(self, key: Hashable) -> None:
        """Nothing is closed here, since another thread may still be reading from it."""
        with self._lock:
            if key in self._entries:
                self.weight -= self._entries.pop(key)[1]


def stamp_of(path: Path) -> Hashable:
    """A key that changes when the file does."""
    stat = path.stat()
    return str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
