"""Every choice that shapes a run, and its TOML form."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from fewlabel.core.errors import UserError
from fewlabel.core.files import read_toml, require_format

TaskKind = Literal["class", "multilabel", "number", "mask"]
StartName = Literal["random", "imagenet", "hub"]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Microns = Annotated[float, Field(ge=0.01, le=100)]  # to a pixel
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _with_slashes(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if min("".join(patterns), default=" ") < " ":
        raise ValueError("in double quotes, a backslash starts a control character. Use single quotes")
    return tuple(it.replace("\\", "/") for it in patterns)


Patterns = Annotated[Names, AfterValidator(_with_slashes)]


class Strict(BaseModel):
    """Plain data that refuses unknown keys, so that a misspelt one is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def checked(cls, values: object, origin: object) -> Self:
        """Validate `values`; a failure is a `UserError` that starts with `origin`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors()]
            raise UserError(f"{origin}: {'; '.join(faults).replace('Value error, ', '').rstrip('.')}.") from None

    def replaced(self, **changes: Any) -> Self:
        """A copy with those of `changes` that are not None."""
        given = {name: value for name, value in changes.items() if value is not None}
        return self.checked(self.model_dump() | given, "Invalid option")


class Statements(Strict):
    """What the user says where files are silent. `channel_map` gives the files' own names for each name to use."""

    rate: Positive | None = None
    unit: str | None = None
    mpp: Microns | None = None
    channel_map: dict[str, Names] = {}


class Reading(Statements):
    """How files and their sheet are read."""

    file_column: str | None = None
    label_column: Names = ()
    patient_column: str | None = None
    domain_column: str | None = None
    subgroup: Names = ()
    patient_from: str | None = None
    one_file_per_patient: bool = False
    stage_codes: str | None = None
    undrawn: Literal["background", "unknown"] | None = None
    include: Patterns = ()
    exclude: Patterns = ()

    def statements(self) -> Statements:
        return Statements(rate=self.rate, unit=self.unit, mpp=self.mpp, channel_map=self.channel_map)


class Settings(Strict):
    """What a command that trains does. A value left as None is worked out, and written down before it is acted on."""

    format: Literal[1] = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    minutes: Positive | None = None

    task: TaskKind | None = None
    label_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    test_one_in: Annotated[int, Field(ge=2, le=100)] | None = None
    folds: Annotated[int, Field(ge=1, le=100)] | None = None
    channels: Names | None = None
    rate: Positive | None = None
    window: Positive | None = None
    hold_out: Names | None = None
    trim_wake: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    size: Annotated[int, Field(ge=16, le=2048)] | None = None
    mpp: Microns | None = None
    all_tiles: bool | None = None
    normalise_stain: bool | None = None
    label_of: Literal["slide", "patient"] | None = None
    tiles_per_slide: PositiveInt | None = None
    images_per_source: PositiveInt | None = None
    source_balance: Annotated[float, Field(ge=0, le=1)] | None = None
    pool_mpp: tuple[Microns, ...] | None = None
    weights: str | None = None
    starts: tuple[StartName, ...] | None = None
    trained_starts: tuple[StartName, ...] | None = None
    depth: PositiveInt | None = None
    frozen_stages: NonNegativeInt | None = None
    fine_tune: bool | None = None
    attention_steps: PositiveInt | None = None
    view_size: Annotated[int, Field(ge=16, le=2048)] | None = None
    probe_size: Annotated[int, Field(ge=16, le=2048)] | None = None
    probe_turns: dict[StartName, Literal[1, 2, 4, 8]] | None = None

    context_windows: Annotated[int, Field(ge=0, le=10)] | None = None
    described_windows: Annotated[int, Field(ge=100)] | None = None
    trees: Annotated[int, Field(ge=4, le=2000)] | None = None
    rocket_features: Annotated[int, Field(ge=84, le=100_000)] | None = None
    rocket_stride: PositiveInt | None = None
    encoder: str | None = None
    other_people: bool | None = None
    recipe: str | None = None
    method: str | None = None
    views: str | dict[str, Any] | None = None
    options: dict[str, bool | int | float] | None = None
    optimiser: Literal["adam", "lars", "lamb"] | None = None
    learning_rate: Positive | None = None
    epochs: Positive | None = None
    pretrain_batch_size: Annotated[int, Field(ge=2)] | None = None
    pretrain_steps: PositiveInt | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    held_out_folds: Annotated[int, Field(ge=1, le=5)] | None = None
    scratch_steps: PositiveInt | None = None
    finetune_steps: PositiveInt | None = None
    beat_scratch_steps: NonNegativeInt | None = None
    beat_pretrain_steps: NonNegativeInt | None = None
    beat_finetune_steps: NonNegativeInt | None = None
    student_steps: NonNegativeInt | None = None
    adapt_steps: PositiveInt | None = None

    data: Reading = Reading()

    @classmethod
    def read(cls, path: Path) -> Self:
        require_format(content := read_toml(path), cls.model_fields["format"].default, path, optional=True)
        return cls.checked(content, path)

    def to_toml(self) -> str:
        """The plan in steps rather than minutes, and with no paths."""
        plan = self.model_dump(exclude_none=True, exclude={"minutes", "data"})
        data = self.data.model_dump(exclude_defaults=True, exclude={"include", "exclude"})
        return tomli_w.dumps(plan | ({"data": data} if data else {}))
