"""Digests, and the independent seeds made from them."""

import hashlib
from collections.abc import Iterable


def digest(*parts: object) -> str:
    """A hash of the parts' text that is the same in every process."""
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:32]


def seed_for(seed: int, *purpose: object) -> int:
    """A seed of its own for each purpose, so that no draw depends on what ran before it."""
    return int(digest(seed, *purpose)[:15], 16)


def lots(seed: int, purpose: str, names: Iterable[object]) -> list[int]:
    """A random number for each name, which does not depend on the other names."""
    return [seed_for(seed, purpose, name) for name in names]
