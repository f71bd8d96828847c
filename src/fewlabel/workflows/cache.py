"""The cache of decoded recordings, as a user sees it."""

from fewlabel.data import cache as store


def cache(*, clear: bool = False) -> store.Cache:
    """Its folder, size and limit, after emptying it if `clear`. Only fewlabel's own files there are deleted."""
    if clear:
        store.clear()
    return store.state()
