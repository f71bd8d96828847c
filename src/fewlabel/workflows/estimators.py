"""scikit-learn estimators over the jobs of `fit` and `pretrain`. They hold no test part back, and write no folder."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from fewlabel.core.errors import UserError, some
from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Settings, TaskKind
from fewlabel.data.channels import is_marker
from fewlabel.data.cohort import Cohort
from fewlabel.data.split import Split
from fewlabel.measure.metrics import Array
from fewlabel.models.develop import develop
from fewlabel.models.model import Model
from fewlabel.models.planner import Planner
from fewlabel.readers.source import Header
from fewlabel.train.device import choose_device
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.carried import encoder_folder
from fewlabel.workflows.epochs import epochs_in, event_names
from fewlabel.workflows.estimators_labels import Classes, numbers_in
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import describe
from fewlabel.workflows.load import PathLike, from_arrays
from fewlabel.workflows.pretraining_job import COLLAPSED, PretrainingJob
from fewlabel.workflows.register import Builder
from fewlabel.workflows.request import settings_from


class _Estimator(BaseEstimator):  # type: ignore[misc]
    __metadata_request__fit = {"groups": True, "unlabelled": True}  # with routing on, they need not be asked for

    def __init__(
        self,
        *,
        minutes: float | None = None,
        rate: float | None = None,
        channels: Sequence[str] | None = None,
        unit: str | Sequence[str] | None = None,
        encoder: PathLike | Builder | None = None,
        method: str | Builder | None = None,
        settings: Settings | PathLike | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        quiet: bool = True,
    ) -> None:
        self.minutes = minutes
        self.rate = rate
        self.channels = channels
        self.unit = unit
        self.encoder = encoder
        self.method = method
        self.settings = settings
        self.device = device
        self.random_state = random_state
        self.quiet = quiet

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.non_deterministic = True  # a time budget buys another number of steps each time
        return tags

    @contextmanager
    def _working(self) -> Iterator[None]:
        with quietly(self.quiet), on_all_cards(self.device):
            yield

    def _cohort(self, X: Any, name: str = "X", **columns: Any) -> Cohort:
        """Its messages call it `name`, and it has no label but those given."""
        cohort = from_arrays(X, channels=self.channels, rate=self.rate, unit=self.unit, **columns)
        return replace(cohort, table=cohort.table.assign(file=name, **{} if "label" in columns else {"label": ""}))

    def _training(self, X: Any, groups: ArrayLike | None, **columns: Any) -> Cohort:
        cohort = self._cohort(X, patient=groups, **columns)
        if groups is not None and len(blank := np.flatnonzero(cohort.table["patient"].eq(""))):
            raise UserError(f"groups has no value in rows {some(blank)}. Say whom each item came from.")
        return cohort

    def _others(self, unlabelled: Any) -> list[Cohort]:
        return [] if unlabelled is None else [self._cohort(unlabelled, "unlabelled")]

    def _options(self, cohort: Cohort) -> dict[str, Any]:
        """The user has chosen the channels, so none is passed over for its name, unless it is a marker's."""
        seed = self.random_state
        options = {"minutes": self.minutes, "encoder": self.encoder, "method": self.method}
        options["seed"] = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
        settings, _ = settings_from(self.settings, options)
        if settings.channels or encoder_folder(settings, images=False):
            return options
        names = [it.name for it in _header(cohort).channels if it.name and not is_marker(it.name)]
        return options | {"channels": names or None}

    def _remember(self, cohort: Cohort, split: Split, planner: Planner) -> None:
        lost = split.left_out[~split.left_out["problem"].str.startswith("copy")]  # their originals were used
        self.left_out_ = lost[["file", "row", "problem"]].rename(columns={"file": "array"}).reset_index(drop=True)
        self.settings_, self._shape = planner.settings, _shape_of(cohort)
        self.n_features_in_ = self._shape[0] if self._shape[0] > 1 else self._shape[1]
        if len(lost):
            array, row, problem = self.left_out_.iloc[0]
            message = f"{len(lost):,} items could not be used, such as {array}[{row}] ({problem}). See left_out_."
            warnings.warn(message, stacklevel=3)

    def _asked(self, X: Any) -> Cohort:
        """A bare array cannot say what its channels and rate are, so its shape must be that of training."""
        check_is_fitted(self)
        cohort = self._cohort(X)
        if not epochs_in(X) and _shape_of(cohort) != self._shape:
            raise UserError(
                f"X has (channels, time) {_shape_of(cohort)}, but {type(self).__name__} was fitted on {self._shape}."
            )
        return cohort


class _Supervised(_Estimator):
    model_: Model

    def save(self, out: PathLike) -> None:
        """Write the model to a new folder, which `predict`, `export` and `load_model` take in the place of a run."""
        check_is_fitted(self)
        self.model_.save(_new_folder(out))

    def _fit(self, X: Any, labels: Sequence[Any], task: TaskKind, groups: ArrayLike | None, unlabelled: Any) -> Model:
        started, count = time.monotonic(), len(labels)
        with self._working():
            # Items of unknown people may all be one's, so choices are then made on blocks of consecutive items.
            people = ["anyone"] * count if groups is None else groups
            cohort = self._training(X, people, label=labels, split=["train"] * count)
            options: Any = self._options(cohort) | {"task": task, "folds": 1}
            job = Job.of(cohort, None, self._others(unlabelled), self.settings, self.device, options)
            say(describe(job))
            planner = Planner(job.recorded, job.minutes, started, lambda _: None, job.shares)
            model = develop(*job.bench(planner)).model.cpu()
        self._remember(cohort, job.split, planner)
        return model

    def _values(self, X: Any) -> Array:
        with self._working():
            cohort = self._asked(X)
            part, lost = self.model_.items(cohort, timeline=False)
            _require_usable(lost, X)
            return self.model_.values(part, choose_device(self.device))


class Classifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """The model of `fewlabel.fit`, for arrays (items, channels, time) or (items, time), or for MNE's `Epochs`.

    Parameters
    ----------
    minutes : float, optional
        The time budget of one `fit`. By default it follows the data's size.
    rate, channels, unit : optional
        An array's samples a second, channel names, and unit. They decide which features and views are tried.
        `Epochs` state their own, and `channels` then chooses among them.
    encoder, method : optional
        As in `fewlabel.fit`: a name, your own class, or for `encoder` a folder that `pretrain` wrote.
    settings : Settings or path, optional
        Any other setting. The parameters here override it.
    device : str
        auto, cpu, cuda, cuda:N or all.
    random_state : int or RandomState, optional
        By default the seed of `settings`, which is 0.
    quiet : bool
        False prints the plan and the progress.

    Attributes
    ----------
    classes_ : array
        The sorted labels or, for a table of 0 and 1, the numbers of its columns.
    model_ : Model
    settings_ : Settings
        The plan, in steps rather than minutes. Given as `settings`, it repeats this fit exactly.
    left_out_ : DataFrame
        The `array`, `row` and `problem` of each item that could not be used.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None, unlabelled: Any = None) -> Self:
        """`y` has a label for each item, or is a table (items, classes) of 0 and 1. `Epochs` have their events' names.

        A label of None, NaN or "" means unlabelled. `groups` has each item's patient, and `unlabelled` has items of
        other people.
        """
        classes = Classes.of(_or_events(y, X))
        self.model_, self._columns = classes.named(self._fit(X, classes.codes, classes.task, groups, unlabelled))
        self.classes_ = classes.values
        return self

    def predict_proba(self, X: Any) -> Array:
        """(items, classes), in the order of `classes_`."""
        return self._by_class(self._values(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """By the model's thresholds, which favour rare classes. So a label need not be the most probable one."""
        values = self._values(X)
        chosen = self._by_class(self.model_.chosen(values))
        return chosen.astype(int) if self.model_.task.kind == "multilabel" else self.classes_[chosen.argmax(1)]

    def score(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. `Epochs` need no `y`."""
        return super().score(X, _or_events(y, X), sample_weight)

    def _by_class(self, values: Array) -> Array:
        """A class that no usable item had gets 0."""
        spread = np.zeros((len(values), len(self.classes_)))
        spread[:, self._columns] = values
        return spread


class Regressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """The model of `fewlabel.fit` for a number. Its parameters are those of `Classifier`."""

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None, unlabelled: Any = None) -> Self:
        """`y` has a number for each item, or NaN if it is unlabelled. The rest is as in `Classifier.fit`."""
        self.model_ = self._fit(X, numbers_in(y), "number", groups, unlabelled)
        return self

    def predict(self, X: Any) -> Array:
        """(items,), in the unit of `y`."""
        return self._values(X)[:, 0]


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """The encoder of `fewlabel.pretrain`, as a transformer. Its parameters are `Classifier`'s.

    Attributes
    ----------
    encoder_ : torch.nn.Module
        From (batch, channels, time), at the rate and in the units of `pretrained_.manifest.contract`, to features.
    pretrained_ : Pretrained
        What `fewlabel.embed` takes.
    settings_, left_out_
        As in `Classifier`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: object = None, groups: ArrayLike | None = None, unlabelled: Any = None) -> Self:
        """Learn from all of `X` and `unlabelled`, and from no label. A saved encoder remembers the `groups` it saw."""
        started = time.monotonic()
        with self._working():
            cohort = self._training(X, groups)
            cohorts = [cohort, *self._others(unlabelled)]
            job = PretrainingJob.of(cohorts, None, self.settings, self.device, self._options(cohort))
            planner = Planner(job.recorded, job.minutes, started, lambda _: None)
            pretrained, *_ = job.teach(planner)
        if pretrained.manifest.collapsed:
            raise UserError(COLLAPSED)
        self._remember(cohort, job.split, planner)
        self.pretrained_, self.encoder_ = pretrained, pretrained.encoder.cpu()
        self._n_features_out = pretrained.encoder.width
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """(items, features)."""
        with self._working():
            cohort = self._asked(X)
            embedding = self.pretrained_.embed(cohort, timeline=False, device=self.device)
        _require_usable(embedding.table[embedding.table["problem"].ne("")], X)
        return embedding.vectors

    def save(self, out: PathLike) -> None:
        """Write the encoder to a new folder, which `embed`, `fit` and `load_encoder` take."""
        check_is_fitted(self)
        self.pretrained_.save(_new_folder(out))


def _header(cohort: Cohort) -> Header:
    (header,) = (it.header for it in cohort.listings.values() if it.header)
    return header


def _shape_of(cohort: Cohort) -> tuple[int, int]:
    return len(_header(cohort).channels), _header(cohort).samples


def _or_events(y: ArrayLike | None, X: Any) -> ArrayLike:
    if y is None and (y := event_names(epochs_in(X)) or None) is None:
        raise UserError("Classifier requires y to be passed, but the target y is None. Only Epochs have their own.")
    return y


def _require_usable(lost: pd.DataFrame, X: Any) -> None:
    """An array of answers has no place for a cause, and a guess must not pass for an answer."""
    if len(lost):
        problem = lost["problem"].iloc[0]
        bad = " If it is marked bad, call interpolate_bads." * bool(epochs_in(X) and "missing channel" in problem)
        raise UserError(f"Rows {some(lost['row'])} of X cannot be used. Row {lost['row'].iloc[0]}: {problem}.{bad}")


def _new_folder(out: PathLike) -> Path:
    folder = Path(out).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists. Nothing was changed. Give a new folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder
