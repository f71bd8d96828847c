"""Sleep stages, and the ways in which they are spelt and numbered."""

import re
from functools import lru_cache

from fewlabel.core.errors import UserError

EPOCH_SECONDS = 30.0
STAGES = ("W", "N1", "N2", "N3", "REM")
UNSCORED = ""  # an epoch that keeps its place in the night, but has no label

SCHEMES = {
    "aasm": "0=W,1=N1,2=N2,3=N3,4=REM",
    "rk": "0=W,1=N1,2=N2,3=N3,4=N3,5=REM,6=?",
    "ucddb": "0=W,1=REM,2=N1,3=N2,4=N3,5=N3,6=?,7=?",
}
ALWAYS_UNSCORED = dict.fromkeys((-2, -1, 9), UNSCORED)  # unless the pairs say otherwise
HOW_TO_STATE = f"Give --stage-codes a scheme ({', '.join(SCHEMES)}), or pairs such as 0=W,1=REM,6=? (unscored)."

_SPELLINGS = {
    **dict.fromkeys(("w", "wk", "wake", "awake", "wakefulness", "s0"), "W"),
    **dict.fromkeys(("r", "rem"), "REM"),
    **{
        prefix + number: f"N{min(depth, 3)}"
        for prefix in ("n", "s", "nrem", "nonrem")
        for depth, numeral in enumerate(("i", "ii", "iii", "iv"), start=1)
        for number in ([str(depth), numeral] if len(prefix) > 1 else [str(depth)])
    },
    **dict.fromkeys(("sws", "slowwave", "n34", "s34", "n3n4", "s3s4"), "N3"),
}
_NO_STAGE = re.compile(
    r"|-|[ualm]|mt|mvt|na|nan|none|no|uns|unk|unknown|undefined|indeterminate|(un|not)(scored|staged|scorable)"
    r"|move(ment)?(time)?|art|art[ie]fact|lights?(on|off|out)"
)


def _core(text: str) -> tuple[str, bool]:
    """`text` without its punctuation and the words around the stage itself, and whether one was "stage"."""
    words = re.sub(r"[\W_]+", "", text.partition("|")[0].casefold())
    return re.sub("sleep|stage", "", words), "stage" in words


@lru_cache(maxsize=4096)
def stage_of(text: str) -> str | None:
    """The standard name of a stage. A bare number has none, since cohorts number the stages differently."""
    core, called_stage = _core(text)
    if called_stage and re.fullmatch(r"[0-4]+|i+|iv", core):
        return None if re.search(r"\s-\d", text) else _SPELLINGS.get(f"s{core}") or _SPELLINGS.get(f"nrem{core}")
    return _SPELLINGS.get(core)


def is_unscored(text: str) -> bool:
    """Whether `text` stands for movement, or an epoch that nobody scored."""
    return bool(_NO_STAGE.fullmatch(_core(text)[0]))


def code_of(text: str) -> int | None:
    match = re.fullmatch(r"(-?\d{1,9})(\.0*(e\+00)?)?", text.strip())
    return int(match[1]) if match else None


def parse_codes(stage_codes: str) -> dict[int, str]:
    """The stage of each number, from a scheme's name or from pairs."""
    codes: dict[int, str] = {}
    for pair in SCHEMES.get(stage_codes.strip().casefold(), stage_codes).split(","):
        number, equals, name = pair.partition("=")
        code, stage = code_of(number), UNSCORED if is_unscored(name) else stage_of(name)
        if not equals or code is None or stage is None or code in codes:
            raise UserError(f"--stage-codes cannot use {pair.strip()!r}. {HOW_TO_STATE} Stages: {', '.join(STAGES)}.")
        codes[code] = stage
    return ALWAYS_UNSCORED | codes
