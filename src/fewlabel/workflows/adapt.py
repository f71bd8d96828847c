"""A run's model, adapted to another cohort."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
import torch

from fewlabel.core.books import OURS
from fewlabel.core.errors import UserError, require_among
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.channels import mapping_lines
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import Development
from fewlabel.data.label_map import LabelMap, Pairs
from fewlabel.data.part import Part
from fewlabel.data.seen import Seen
from fewlabel.data.split import Split
from fewlabel.data.target import Target
from fewlabel.data.windows import Windows
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.differences import differences
from fewlabel.measure.overlap import linear_map, overlapping_index
from fewlabel.measure.portrait import MOST_WINDOWS
from fewlabel.measure.shift import shift_test
from fewlabel.models.adapted import Adapted, by_default, by_method
from fewlabel.models.adapter import Adapter
from fewlabel.models.gauge import Gauge
from fewlabel.models.home import Home, Whereabouts
from fewlabel.models.model import Model
from fewlabel.models.outside import Scored, portrait_of
from fewlabel.models.planner import default_minutes, recipe_for, rocket_features
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import recipe_architecture, views_for
from fewlabel.models.recipes import Book, Recipe
from fewlabel.models.self_training import MOST_EXAMPLES, SHARES, SelfTraining
from fewlabel.models.workbench import Workbench
from fewlabel.nets.encoder import BODIES, Encoder
from fewlabel.report.elsewhere import write_elsewhere_report
from fewlabel.report.examples import write_examples
from fewlabel.report.verdict import people
from fewlabel.train.device import choose_device
from fewlabel.workflows.compared import Earlier, ScoringOptions, census, channel_map_of
from fewlabel.workflows.load import PathLike, as_cohort
from fewlabel.workflows.output import Output, provenance, thinned
from fewlabel.workflows.request import contents, losses_in, settings_from
from fewlabel.workflows.run import Run

DEFAULT, PAPERS = "joint", "adast"
MOST_REPEATS = 20  # of a labelled target item, to bring those up to the source's number
ENOUGH_LABELS_A_CLASS = 10  # of the target, for the adapted predictors to stand alone
FEW_LABELLED_WINDOWS = 1000
MIXED_ITEMS = 300
MOST_ROCKET_FEATURES = 5000


class AdaptOptions(ScoringOptions, total=False):
    method: str | None
    minutes: float | None


def adapt(
    run: Output | PathLike,
    target: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    source: Cohort | PathLike | None = None,
    label_map: Pairs | None = None,
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[AdaptOptions],
) -> Run:
    """Adapt a run's model to the recordings of `target` in `minutes`, and write it to `out` as a run of its own.

    No label is needed. Of the sheet `labels`, or of a loaded cohort's labels, rows marked train are learnt from and the
    others only score. `source` is the data that `fit` was given, if they are no longer where they were.
    """
    started = time.monotonic()
    adapted = Run(Path(out).expanduser())
    adapted.require_free()
    with quietly(quiet):
        earlier = Earlier.of(run)
        if not earlier.home:
            raise UserError(
                f"{run} holds a model, but adapt needs its labels too. Give the whole folder that fit wrote."
            )
        requested, reading = settings_from(settings, options, _with_recipe)
        cohort = as_cohort(target, labels, requested.data, reading, annotations=labels is not None)
        requested = earlier.trimming(requested, cohort) if labels is not None else requested
        if labels is not None or (isinstance(target, Cohort) and cohort.table["label"].any()):
            divided = Target.labelled(cohort, earlier.model.manifest, earlier.seen, requested)
        else:
            divided = Target.unlabelled(cohort, earlier.model.manifest)
        job = _Job(
            earlier,
            earlier.home,
            _source(earlier, earlier.home, source),
            cohort,
            divided,
            label_map or {},
            requested.replaced(data=cohort.reading),
            choose_device(device),
        )
        if adapted.is_due(job.request):
            say(job.describe())
            with adapted.claimed(job.request):
                job.carry_out(adapted, started)
    return adapted


def _with_recipe(settings: Settings) -> Settings:
    """With the book that holds its method."""
    papers = [name for name, table in Book.named(PAPERS).methods.items() if "labels_of" not in table]
    spellings = {name.replace("-", ""): name for name in [DEFAULT, *papers]} | {"deepcoral": "coral", "auto": DEFAULT}
    method = settings.method or DEFAULT
    method = require_among(
        "method of adaptation", spellings.get(method.replace("-", "").lower(), method), [DEFAULT, *papers]
    )
    return settings.replaced(method=method, recipe=OURS if method == DEFAULT else PAPERS)


def _source(earlier: Earlier, home: Home, given: Cohort | PathLike | None) -> Cohort:
    place = home.whereabouts.seen_from(earlier.folder) if given is None else given
    if place is None:
        where = f"are no longer at {home.whereabouts.paths[0]}" if home.whereabouts.paths else "were not files"
        raise UserError(f"The data that {earlier.folder} was trained on {where}. Give them with --source.")
    return as_cohort(place, None, home.whereabouts.reading, {}, annotations=False)


@dataclass(frozen=True)
class _Job:
    earlier: Earlier
    home: Home
    source_cohort: Cohort
    cohort: Cohort
    target: Target
    pairs: Pairs
    requested: Settings
    device: torch.device

    @property
    def model(self) -> Model:
        return self.earlier.model

    @cached_property
    def source(self) -> Part:
        return self.home.source_in(self.source_cohort, self.model.contract)

    @cached_property
    def pool(self) -> Part:
        """The target's items, as `predict` would be asked about them."""
        if not len(pool := self.model.manifest.asked(self.target.pool)):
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
        trained = [it for it in members if it[0].architecture.name in BODIES and it[0].candidate != "probe"]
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

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.requested, self.model.contract)

    @cached_property
    def adapter(self) -> Adapter:
        contract, recipe = self.model.contract, self.recipe
        architecture = self.start.architecture if self.by_default else recipe_architecture(recipe, contract)
        bench = Workbench(self.development, recipe, architecture, self.device, self.requested.seed)
        adapter = Adapter(bench, Windows(self.pool.signals, contract.samples))
        adapter.prepare(bench.untrained())  # a method that does not fit the task must not wait for its turn
        return adapter

    @property
    def by_default(self) -> bool:
        return self.requested.method == DEFAULT

    @property
    def minutes(self) -> float:
        values = (self.development.windows.nbytes + self.adapter.windows.nbytes) // 4
        return self.requested.minutes or default_minutes(values, self.device) + 0.5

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

    def carry_out(self, run: Run, started: float) -> None:
        run.write_split(self.split)
        settings, shares = self.requested, {stage: SHARES[stage] for stage in ("joint", "report")}
        if self.by_default:
            examples = min(len(self.development.examples[1]), MOST_EXAMPLES) + min(len(self.pool), MOST_EXAMPLES)
            features = settings.rocket_features or min(
                rocket_features(examples, self.model.contract), MOST_ROCKET_FEATURES
            )
            planner = run.planner(settings.replaced(rocket_features=features), self.minutes, started, SHARES)
            tuned = len(self.target.tuning) >= ENOUGH_LABELS_A_CLASS * max(self.model.task.outputs, 3)
            adapted = by_default(SelfTraining(self.adapter, self.model, self.start, planner, run.checkpoints, tuned))
        else:
            planner = run.planner(settings, self.minutes, started, shares)
            adapted = by_method(self.adapter, self.model, planner, run.checkpoints)
        model, test = self._for_the_target(adapted.model), self.target.test
        model.save(run.folder / "model")
        encoder = adapted.network.features
        assert isinstance(encoder, Encoder)
        seen = Seen.of(self.split.development.table, test.table).after(self.home.seen)
        Pretrained.of(model.manifest, adapted.network.architecture, str(settings.method), encoder, seen).save(
            run.folder
        )

        values, contract = model.values(test, self.device), model.contract
        write_table(run.folder / "predictions.csv", model.tabulate(test, values, self.device))
        sample = self.pool.spread(MIXED_ITEMS)
        before, after = (it.chosen(it.values(sample, self.device)) for it in (self.model, model))
        portrait = portrait_of(self.pool, model.gauge.features, contract, self.device).with_mix(after)
        origin = Whereabouts.of(
            self.source_cohort.origin, self.home.whereabouts.reading, self.requested.trim_wake, run.folder
        )
        Home(origin, self.home.source, self._home_test(values), portrait, seen).save(run.folder)

        results = self._results(adapted, model, values, before, after) | provenance(
            self.device, started, planner.settings
        )
        run.write_results(results)
        write_elsewhere_report(run.report, results)
        write_examples(
            run.examples, self.split, views_for(self.recipe.supervised.views, encoder, contract), settings.seed
        )

    def _for_the_target(self, model: Model) -> Model:
        """It now reads files as the target's were read, and finds those familiar."""
        own, earlier = self.cohort.reading, model.manifest.statements
        channels = self.cohort.channels()
        needed = {
            name: getattr(own, name) for name in ("rate", "unit") if not all(getattr(it, name) for it in channels)
        }
        statements = earlier.replaced(**needed, channel_map=own.channel_map or None)
        gauge = Gauge.of(self.pool, model.contract, self.device)
        return Model(model.manifest.replaced(statements=statements), model.predictors, gauge)

    def _home_test(self, values: np.ndarray) -> pd.DataFrame:
        """With the labels in the model's own words."""
        test = self.target.test
        if not len(test) or self.target.within_patient:
            return Home.test_table(test.emptied(), values[:0])
        return Home.test_table(test, values).assign(label=self.matched(test).restated(test.table["label"].tolist()))

    def _results(
        self, adapted: Adapted, model: Model, values: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> dict[str, Any]:
        target, contract, device = self.target, model.contract, self.device
        outside = portrait_of(self.pool, self.model.gauge.features, contract, device).with_mix(before)
        # Not the earlier run's portrait, which is of its own target if it was itself adapted.
        own = self.model.manifest.asked(self.source.pool()).spread(MOST_WINDOWS)
        mix = self.model.chosen(self.model.values(own.spread(MIXED_ITEMS), device))
        home = portrait_of(own, self.model.gauge.features, contract, device).with_mix(mix)
        changes = differences(home, outside, contract, model.task.classes)
        maps = {}
        for name, network in (("before", self.start), ("after", adapted.network)):
            sides = (portrait_of(it.spread(MIXED_ITEMS), network.features, contract, device) for it in (own, self.pool))
            drawn = linear_map(*sides)
            maps[name] = {"places": drawn.anonymous(), "overlap": overlapping_index(*drawn.places)}
        parts = {"source": self.source, "pool": self.pool, "tuning": target.tuning, "test": target.test}
        measured = self._measured(model, values)
        return {
            "command": "adapt",
            "task": model.task.kind,
            "metric": scores.headline_metric(model.task),
            "test": None if target.within_patient or not measured else measured["after"]["test"],
            "adaptation": adapted.facts
            | {
                "method": self.requested.method,
                "measured": measured,
                "unmeasured": None if measured else target.unmeasured,
            },
            "class_mix": dict(zip(model.task.classes, np.stack([before, after], 2).mean(0).tolist(), strict=False)),
            "shift": shift_test(home, outside) | {"differences": changes},
            "maps": maps,
            "curves": {title: thinned(losses) for title, losses in adapted.losses.items()},
            "channel_map": channel_map_of(self.cohort, self.model.manifest.statements),
            "label_map": self.matched(target.test).facts() if measured else None,
            "unchecked": measured and self.earlier.unchecked(target.test.table, self.requested),
            "data": census(parts, target.left_out) | {"input": contract.describe()},
        }

    def _measured(self, model: Model, values: np.ndarray) -> dict[str, Any] | None:
        """The scores `before` and `after` on the test patients, and the paired `gain`."""
        if not len(test := self.target.test):
            return None
        matched, people = self.matched(test), test.table["person"].to_numpy()
        truth = matched.truth(test.table["label"].tolist())
        before = Scored.of(self.model, matched, truth, self.model.values(test, self.device), people)
        after = Scored.of(model, matched, truth, values, people)
        if not len(after.people):
            return None
        figures, bootstrap = {"before": before.figures(), "after": after.figures()}, Bootstrap(after.people)
        gains = {it: scores.gain(it, after.answers, before.answers, bootstrap) for it in figures["after"]["test"]}
        outcome = scores.outcome(gains[after.metric], 0, bootstrap.patients)
        return figures | {"gain": gains, "outcome": outcome, "within_patient": self.target.within_patient}
