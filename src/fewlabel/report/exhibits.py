"""What the private pages are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fewlabel.report.page import write_page
from fewlabel.report.strips import Strip

Key = Sequence[tuple[str, Sequence[int]]]  # each colour's name, and its red, green and blue


@dataclass(frozen=True)
class Exhibit:
    """One item or recording. `pictures` stand side by side under their titles, unless one is a `whole` slide."""

    caption: str
    pictures: Mapping[str, str] = field(default_factory=dict)
    strips: Sequence[Strip] = ()
    key: Key = ()
    layout: Literal["patches", "whole", "plots"] = "patches"


@dataclass(frozen=True)
class Topic:
    """`total` is how many there are to show, where that is more than the `exhibits`."""

    title: str
    note: str
    exhibits: Sequence[Exhibit]
    total: int = 0


def write_topics(path: Path, *topics: Topic) -> None:
    write_page(path, "private.html", topics=topics)
