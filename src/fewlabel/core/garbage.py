"""Pausing Python's search for garbage, which otherwise walks all of a growing heap again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def accumulating() -> Iterator[None]:
    """For work that makes very many objects and keeps them, such as an import or a table of files."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
