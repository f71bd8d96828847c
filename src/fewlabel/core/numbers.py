"""Numbers as people and their programs write them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError


def decimal(text: str) -> float:
    """A number that a program wrote, with a point or a comma as its computer's language has it."""
    return float(text.replace(",", "."))


def _thousands_mark(cells: Sequence[str]) -> str:
    """The mark that some cell can only be using for thousands, or else nothing."""
    for mark, point in (",.", ".,"):
        grouped = re.compile(rf"-?\d{{1,3}}[{mark}]\d{{3}}([{mark}]\d{{3}}|[{point}]\d+)+")
        if any(map(grouped.fullmatch, cells)):
            return mark
    return ""


def parse_numbers(cells: Sequence[str]) -> NDArray[np.float64]:
    """NaN for what is not a finite number. Where some cells group their thousands, all are read in that style."""
    place, distinct = pd.factorize(pd.Series(cells, dtype=str), use_na_sentinel=False)
    texts = distinct.str.replace(r"(?<=\d)[\s'](?=\d{3})", "", regex=True)
    texts = texts.str.rstrip("% ").str.replace("\N{MINUS SIGN}", "-")
    texts = texts.str.replace(_thousands_mark(distinct), "").str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)[place]


def numbers_in(cells: Sequence[str]) -> NDArray[np.float64]:
    """As `parse_numbers`, but a comma that could mark either decimals or thousands is refused."""
    commas = [cell for cell in cells if "," in cell]
    if commas and not _thousands_mark(cells) and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", it) for it in commas):
        raise UserError(f"The comma in {commas[0]!r} may mark decimals or thousands. Write it without one.")
    return parse_numbers(cells)
