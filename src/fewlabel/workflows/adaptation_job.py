"""What `adapt` settles before it trains: the source, the parts of the target, and the network to start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch

from fewlabel.core.books import OURS
from fewlabel.core.errors import UserError
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.data.channels import mapping_lines
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import Development
from fewlabel.data.label_map import LabelMap, Pairs
from fewlabel.data.part import Part
from fewlabel.data.pool import TILES_PER_SLIDE
from fewlabel.data.split import Split
from fewlabel.data.target import Target
from fewlabel.models.adapter import Adapter
from fewlabel.models.home import Home
from fewlabel.models.model import Model
from fewlabel.models.planner import default_minutes, recipe_for
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import recipe_architecture
from fewlabel.models.recipes import Book, Recipe
from fewlabel.models.workbench import Workbench
from fewlabel.report.wording import people
from fewlabel.train.device import choose_device
from fewlabel.workflows.compared import Earlier, channel_map_of
from fewlabel.workflows.load import PathLike, as_cohort
from fewlabel.workflows.output import Output
from fewlabel.workflows.request import contents, losses_in, settings_from

DEFAULT, PAPERS = "joint", "adast"
MOST_REPEATS = 20  # of a labelled target item, to bring those up to the source's number
FEW_LABELLED_WINDOWS = 1000


@dataclass(frozen=True)
class AdaptationJob:
    """Its parts are worked out on first use, and raise `UserError` for what cannot be adapted."""

    earlier: Earlier
    home: Home
    source_cohort: Cohort
    cohort: Cohort
    target: Target
    pairs: Pairs
    requested: Settings
    device: torch.device

    @classmethod
    def of(
        cls,
        run: Output | PathLike,
        target: Cohort | PathLike,
        labels: PathLike | pd.DataFrame | None,
        source: Cohort | PathLike | None,
        label_map: Pairs | None,
        settings: Settings | PathLike | None,
        device: str,
        options: Mapping[str, Any],
    ) -> Self:
        earlier = Earlier.of(run)
        if not earlier.home:
            raise UserError(
                f"{run} holds a model, but adapt needs its labels too. Give the whole folder that fit wrote."
            )
        requested, reading = settings_from(settings, options, _with_recipe)
        if earlier.model.task.kind == "mask" or earlier.model.manifest.covers == "slide":
            raise UserError(
                "adapt is for labels on recordings or patches, not on pixels or whole slides. Measure the drop with "
                "evaluate, or repeat fit with the other site's images as --unlabelled."
            )
        if earlier.model.contract.is_image and requested.method != DEFAULT:
            raise UserError(f"{requested.method} is set up for signals only. For images, leave out --method.")
        cohort = as_cohort(target, labels, requested.data, reading, annotations=labels is not None)
        requested = earlier.trimming(requested, cohort) if labels is not None else requested
        if labels is not None or (isinstance(target, Cohort) and cohort.table["label"].any()):
            divided = Target.labelled(cohort, earlier.model.manifest, earlier.seen, requested)
        else:
            divided = Target.unlabelled(cohort, earlier.model.manifest)
        return cls(
            earlier,
            earlier.home,
            _source(earlier, earlier.home, source),
            cohort,
            divided,
            label_map or {},
            requested.replaced(data=cohort.reading),
            choose_device(device),
        )

    @property
    def model(self) -> Model:
        return self.earlier.model

    @cached_property
    def source(self) -> Part:
        return self.home.source_in(self.source_cohort, self.model.contract)

    @cached_property
    def pool(self) -> Part:
        """The target's items, as `predict` would be asked about them."""
        if not len(pool := self.model.manifest.asked(self.target.pool.thinned(TILES_PER_SLIDE))):
            raise UserError("The target has no whole beat or half window to adapt to.")
        return pool

    @cached_property
    def split(self) -> Split:
        target = self.target
        return Split(self.model.contract, Part.joined([target.tuning, target.pool]), target.test, target.left_out)

    def matched(self, part: Part) -> LabelMap:
        """By the labels of this part alone, so that those that score cannot reach training."""
        used = self.cohort.table["label"].tolist()
        matched = LabelMap.of(self.model.task, part.table["label"].tolist(), self.pairs, used=used)
        matched.require_some("The labels marked train" if part is self.target.tuning else "The labels that score")
        matched.truth(part.table["label"].tolist())  # a malformed label must not wait for the end
        return matched

    @cached_property
    def development(self) -> Development:
        """The source's labels, and those of the target that are marked train."""
        model, tuning = self.model, self.target.tuning
        data = Development.of(self.source, model.contract, Settings(seed=self.requested.seed), model.task)
        if not len(tuning):
            return data
        matched = self.matched(tuning)
        truth = matched.truth(tuning.table["label"].tolist())
        if not len(tuning := tuning.where(known := matched.answerable(truth))):
            raise UserError("No row marked train has exactly one of the model's classes. See --label-map.")
        times = int(np.clip(len(data.labelled) // len(tuning), 1, MOST_REPEATS))
        return data.joined(tuning, matched.completed(truth[known], model.values(tuning, self.device)), times)

    @cached_property
    def start(self) -> Predictor:
        """The network to go on from. To vote on classes it is the pretrained one, unless relearning takes long."""
        data, members = self.development, zip(self.model.manifest.members, self.model.predictors, strict=True)
        trained = [it for it in members if it[0].trained and not it[0].architecture.heartbeats]
        if trained and (data.task.kind != "class" or data.labelled_windows > FEW_LABELLED_WINDOWS):
            return cast(Predictor, max(trained, key=lambda it: it[0].weight)[1])
        kept = Pretrained.load(self.earlier.folder, even_collapsed=True)
        own, weights = kept.manifest.architecture, kept.encoder.state_dict()
        shells = (
            Workbench(data, self.recipe, it, self.device, self.requested.seed).untrained()
            for it in (own.replaced(crop=max(own.crop, self.recipe.crop.samples(data.contract))), own)
        )
        # The recipe's longer crop, if the weights do not depend on that.
        shapes = [it.shape for it in weights.values()]
        predictor = next(it for it in shells if [each.shape for each in it.features.state_dict().values()] == shapes)
        if not kept.manifest.collapsed:
            predictor.features.load_state_dict(weights)
        return predictor

    @cached_property
    def recipe(self) -> Recipe:
        return recipe_for(self.requested, self.model.contract)

    @cached_property
    def adapter(self) -> Adapter:
        contract, recipe = self.model.contract, self.recipe
        architecture = self.start.architecture if self.by_default else recipe_architecture(recipe, contract)
        bench = Workbench(self.development, recipe, architecture, self.device, self.requested.seed)
        adapter = Adapter(bench, self.pool.windows(contract))
        adapter.prepare(bench.untrained())  # a method that does not fit the task must not wait for its turn
        return adapter

    @property
    def by_default(self) -> bool:
        return self.requested.method == DEFAULT

    @property
    def minutes(self) -> float:
        usual = default_minutes(self.development.windows, self.device, self.adapter.windows)
        return self.requested.minutes or usual + 0.5

    @cached_property
    def request(self) -> str:
        parts = contents(self.split), digest(*self.source.table["fingerprint"]), sorted(self.pairs.items())
        return digest("adapt", self.earlier.key, self.requested.model_dump_json(), *parts)

    def describe(self) -> str:
        target, data = self.target, self.adapter.bench.development

        def size(part: Part) -> str:
            return f"{len(part):,} items of {people(part.table['person'].nunique())}"

        labelled = Part.joined([target.tuning, target.test])
        for part in filter(len, (target.tuning, target.test)):
            self.matched(part)
        tested = size(target.test) if len(target.test) else "nobody, so the gain is unmeasured"
        lines = [
            f"Budget       {self.minutes:g} min, on {self.device}",
            f"Method       {self.requested.method}",
            f"Source       {len(self.source):,} items; {self.source.table['label'].ne('').sum():,} labelled",
            f"Adapts to    {size(self.pool)}; {len(target.tuning):,} labels marked train",
            f"Test         {tested}",
            *(self.matched(labelled).describe() if len(labelled) and data.task.classes else []),
            *mapping_lines(channel_map_of(self.cohort, self.model.manifest.statements)),
        ]
        if self.cohort.table["label"].any() and not (len(labelled) or target.unmeasured != "no labels"):
            lines.append("Labels       those in the files are not read. To use labels, give a sheet with --labels")
        return "\n".join(lines + losses_in(self.split))


def _with_recipe(settings: Settings) -> Settings:
    """With the book that holds its method."""
    papers = {name: table for name, table in Book.named(PAPERS).methods.items() if "labels_of" not in table}
    method = Book(name="adaptation", methods={DEFAULT: {}} | papers).method_named(settings.method)
    return settings.replaced(method=method, recipe=OURS if method == DEFAULT else PAPERS)


def _source(earlier: Earlier, home: Home, given: Cohort | PathLike | None) -> Cohort:
    place = home.whereabouts.seen_from(earlier.folder) if given is None else given
    if place is None:
        where = f"are no longer at {home.whereabouts.paths[0]}" if home.whereabouts.paths else "were not files"
        raise UserError(f"The data that {earlier.folder} was trained on {where}. Give them with --source.")
    return as_cohort(place, None, home.whereabouts.reading, {}, annotations=False)
