"""The errors that are the user's to fix."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

UNREADABLE = "unreadable"


class UserError(ValueError):
    """A mistake in the input. The message names the file, the cause and what to do."""


class PassingError(UserError):
    """The machine or the network is at fault, so the same work may succeed later."""


class UnusableFile(UserError):
    """One file cannot be used; the others go on.

    The message reads ``cause: detail``. The cause is a fixed phrase that a shared report may show. The detail may
    quote the file, so it goes only into private tables.
    """


@contextmanager
def unusable_as(cause: str = UNREADABLE) -> Iterator[None]:
    """For a block that reads one file, since format libraries raise all kinds of error on damaged ones."""
    try:
        yield
    except UnusableFile:
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:300] or type(error).__name__
        if isinstance(error, FileNotFoundError) and error.filename:
            detail = f"{Path(error.filename).name} is missing"
        raise UnusableFile(f"{cause}: {detail}") from error


def cause_of(problem: str) -> str:
    """The shareable part of an `UnusableFile` message."""
    return problem.partition(":")[0]


def some(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, for a message."""
    texts = [str(value) for value in values]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, one: str, several: str = "") -> str:
    """As in `1 file` and `2,000 files`."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def require_among(what: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        raise UserError(f"There is no {what} named {name!r}. Choose one of: {', '.join(known)}.")
    return name
