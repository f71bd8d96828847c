"""One point of a study's grid on one data set: what it needs, and what it scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from fewlabel.core.errors import UserError, require_among
from fewlabel.core.seeds import digest
from fewlabel.data.contract import Contract
from fewlabel.data.development import Development
from fewlabel.data.part import Part
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.subject import Subject, share_of
from fewlabel.data.task import Task
from fewlabel.measure.metrics import Array
from fewlabel.measure.overlap import overlap
from fewlabel.measure.scored import Scored
from fewlabel.measure.scores import Figures, point_score, scored_classes, truth_of
from fewlabel.measure.tidy import tidy_scores
from fewlabel.models.adapter import Adapter
from fewlabel.models.decision import answers_to, choose_thresholds, plain_thresholds, values_of
from fewlabel.models.grid import POOLED, PRETRAINS, Cell, Grid, StudyBook
from fewlabel.models.outputs import outputs_on
from fewlabel.models.outside import on_pixels, portrait_of
from fewlabel.models.pretrainer import Pretrainer, recipe_architecture, start_of
from fewlabel.models.protocols import Trial
from fewlabel.models.recipes import Recipe, Training
from fewlabel.models.segmentation import Segmenter
from fewlabel.models.weights import Start
from fewlabel.models.workbench import Workbench
from fewlabel.objectives import ADAPTATION
from fewlabel.train.device import keep_resident_if_it_fits

JUDGED_BY = {"mask": "dice", "number": "mae"}  # or else macro F1


@dataclass(frozen=True)
class Experiment:
    """`subject` is the set that it learns labels from, and `sets` are all of the study's, by name."""

    book: StudyBook
    grid: Grid
    cell: Cell
    subject: Subject
    sets: dict[str, Subject]
    device: torch.device

    @cached_property
    def recipe(self) -> Recipe:
        book, cell = self.book, self.cell
        named = {"encoder": cell.encoder, "views": cell.views, "weights": cell.start}
        chosen = {name: value for name, value in named.items() if value}
        if (cell.start or cell.pretrain_mpp) and not self.subject.contract.is_image:
            raise UserError(f"A grid's start and pretrain_mpp are for images, and {self.subject.name} has signals.")
        recipe = book.recipe(cell.method, self.subject.contract.kind, self.grid.changes | chosen)
        recipe = recipe.replaced(options=recipe.options | self.grid.option.get(cell.option, {}))
        if (recipe.objective in ADAPTATION) != (cell.protocol == "adapt"):
            raise UserError(f"The method {cell.method} does not go with the protocol {cell.protocol}.")

        def scaled(plan: Training, scale: float) -> Training:
            size = min(plan.batch_size, book.most_batch_size or plan.batch_size)
            return plan.replaced(epochs=plan.epochs * scale, batch_size=size)

        side = recipe.crop.pixels and min(recipe.crop.pixels, book.most_view_size or recipe.crop.pixels)
        return recipe.replaced(
            crop=recipe.crop.replaced(pixels=side),
            masks=recipe.masks and scaled(recipe.masks, book.supervised_scale),
            views=recipe.views.at(1 if cell.strength is None else cell.strength),
            pretraining=scaled(recipe.pretraining, book.pretraining_scale),
            supervised=scaled(recipe.supervised, book.supervised_scale),
        )

    @property
    def start(self) -> Start | None:
        return start_of(self.recipe.encoder, self.recipe.weights) if self.subject.contract.is_image else None

    @property
    def start_name(self) -> str:
        return self.recipe.weights if self.subject.contract.is_image else ""

    @property
    def pretrains(self) -> bool:
        return self.cell.protocol in PRETRAINS

    def pool(self) -> Part:
        """The recordings that its encoder learns from. None is of a patient that the subject holds out."""
        home, source = self.subject, self.cell.pretrain_on
        names = (
            self.sets if source in POOLED else [require_among("set to pretrain on", source, [home.name, *self.sets])]
        )
        held_out = [home.withheld, *(part.table for part in home.tests.values())]
        parts = [
            home.training
            if name == home.name
            else self.sets[name].lent(self.sets[name].training, self._contract_for([self.sets[name]]), held_out)
            for name in names
        ]
        pool = Part.joined([part.pool() for part in parts])
        if source == "all-slides" and not len(pool := pool.where(pool.slides)):
            raise UserError("no set has whole slides")
        return share_of(pool, self.cell.pretrain_fraction or 1, self.cell.seed)

    def _contract_for(self, lenders: Iterable[Subject]) -> Contract:
        """Where the subject's images state no scale, slides are pretrained on at that of the first set of them."""
        own, slides = self.subject.contract, [it for it in self.sets.values() if it.training.slides.any()]
        if own.mpp or not any(it in slides for it in lenders):
            return own
        return own.replaced(mpp=slides[0].contract.mpp, coarsest=slides[0].contract.coarsest)

    def pretrainer(self, pool: Part) -> Pretrainer:
        contract, seed = self._contract_for(self.sets.values()), self.cell.seed
        scales = [float(it) for it in self.cell.pretrain_mpp.split("+") if it]
        if scales and not pool.slides.any():
            raise UserError("only slides can be read at another scale, and the pool has none")
        windows = pretraining_windows(
            pool, contract, self.subject.settings.replaced(seed=seed, pool_mpp=scales or None)
        )
        return Pretrainer(self.recipe, contract, windows, self.device, seed, self.start)

    def encoder_key(self, pool: Part) -> str:
        """Equal for experiments that can share one pretrained encoder."""
        recipe = self.recipe.model_dump_json(exclude={"supervised", "class_aware", "masks", "attention"})
        items = *pool.table["fingerprint"], *pool.table["start"]
        return digest(recipe, self.subject.contract, self.cell.seed, self.cell.pretrain_mpp, *items)

    @cached_property
    def key(self) -> str:
        """Equal for experiments that would do the same work, such as a control that several methods share."""
        recipe, cell, grid = self.recipe, self.cell, self.grid
        used = {"encoder", "crop", "standardise", "weights", "depth", "attention"}
        if cell.protocol == "scratch" or recipe.supervised.probe == "trained":
            used |= {"supervised", "masks"}
        plan = recipe.model_dump_json(include=None if self.pretrains or grid.adapts else used)
        point = cell._replace(method="", encoder="", start="", views="", option="")
        return digest(
            plan, point, self.subject.name, *self.subject.tests, grid.test_on, grid.validation, self.is_judged
        )

    @property
    def is_judged(self) -> bool:
        """Whether the validation part is scored during training with labels."""
        wanted = self.grid.curves or self.recipe.supervised.keep == "best"
        return (
            wanted
            and len(self.subject.validation) > 0
            and self.cell.protocol not in ("probe", "random", "adapt", "overlap")
        )

    def bench(self) -> Workbench:
        subject, cell = self.subject, self.cell
        settings = subject.settings.replaced(seed=cell.seed, label_fraction=cell.label_fraction)
        labelled = subject.target if subject.target and self.recipe.labels_of == "target" else subject.training
        data = Development.of(labelled, subject.contract, settings)
        if cell.protocol == "class-aware" and (self.recipe.objective != "tstcc" or data.task.kind == "number"):
            raise UserError("the class-aware protocol needs TS-TCC, and labels that are classes")
        frozen = cell.protocol in ("probe", "random")
        if data.task.kind == "mask" and (frozen or cell.protocol == "adapt"):
            raise UserError("masks are only learnt by fine-tuning, since a decoder makes up for a frozen encoder")
        if data.of_slides and not frozen and cell.protocol != "overlap":
            raise UserError("labels on whole slides are only learnt on a frozen encoder")
        architecture = recipe_architecture(self.recipe, subject.contract, self.start)
        return Workbench(data, self.recipe, architecture, self.device, cell.seed, start=self.start)

    def adapter(self, bench: Workbench) -> Adapter:
        assert self.subject.target is not None
        return Adapter(bench, self.subject.target.windows(self.subject.contract))

    def tests(self, pool: Part | None) -> dict[str, Part]:
        """By name, the parts to score on. No stage has seen any of their patients."""
        home = self.subject
        tests = home.tests
        if self.grid.test_on == "sets":
            seen = [part.table for part in (home.training, home.validation, pool) if part is not None]
            others = (
                other
                for other in self.sets.values()
                if other.name != home.name
                and len(other.tests[other.name])
                and other.settings.task == home.settings.task
            )
            tests = tests | {it.name: it.lent(it.tests[it.name], home.contract, seen) for it in others}
        if not (tests := {name: part for name, part in tests.items() if len(part)}):
            raise UserError("there is no test patient")
        return tests

    def run(self, checkpoints: Path) -> dict[str, Any]:
        """Its `scores`, and what else it has to show. An encoder is trained only if it has no checkpoint."""
        bench, pool, pretrained = self.bench(), None, None
        outcome: dict[str, Any] = {"labels": len(bench.development.labelled), "scores": []}
        if self.pretrains:
            pretrainer = self.pretrainer(pool := self.pool())
            keep_resident_if_it_fits(pretrainer.windows, self.device)
            pretrainer = pretrainer.within_memory()
            steps = pretrainer.recipe.pretraining.steps(len(pretrainer.windows))
            pretrained, losses, health = pretrainer.run(steps, checkpoints / f"{self.encoder_key(pool)}.safetensors")
            if health["collapsed"]:
                raise UserError("the encoder collapsed")
            outcome["losses"] = losses
            if self.cell.protocol == "overlap":
                return outcome | {"scores": self._overlaps(pretrained.encoder)}
        task, validation = bench.development.task, self.subject.validation
        bench.keep_labelled_resident()

        def judge(network: nn.Module) -> float:
            metric = JUDGED_BY.get(task.kind, "macro_f1")
            score = point_score(metric, self._scored(network, task, validation).answers) or 0
            return -score if metric == "mae" else score

        trial = Trial(bench, judge if self.is_judged else None)
        if self.grid.adapts:
            adapter, network = self.adapter(bench), cast(nn.Module, predictor := bench.untrained())
            adapter.run(predictor, adapter.steps)
        else:
            network = trial.run(self.cell.protocol, pretrained)
        outcome["curve"] = [[epoch, abs(score)] for epoch, score in trial.curve.items()]
        tuned = None
        if len(validation) and task.kind in ("class", "multilabel"):
            own = self._scored(network, task, validation).answers[:, : task.outputs]
            tuned = choose_thresholds(task, own.values, own.truth, bench.development.prevalence)
        for name, part in self.tests(pool).items():
            rows = _rows(
                self._scored(network, task, part), tuned, elsewhere=name not in self.subject.tests or self.grid.adapts
            )
            outcome["scores"] += [row | {"test_on": name} for row in rows]
        return outcome

    def others(self) -> dict[str, Part]:
        """The training recordings of each other set, in this one's contract."""
        home = self.subject
        if len(self.sets) < 2:
            raise UserError("an overlap needs a second data set")
        others = (it for it in self.sets.values() if it.name != home.name)
        return {it.name: it.lent(it.training, home.contract, [home.training.table]) for it in others}

    def _overlaps(self, encoder: nn.Module) -> list[Figures]:
        parts = {"": self.subject.training} | self.others()
        portraits = {name: portrait_of(it, encoder, self.subject.contract, self.device) for name, it in parts.items()}
        own, rows = portraits.pop(""), []
        for name, other in portraits.items():
            figures, _ = overlap(own, other, self.cell.seed)
            for metric in ("overlap_reference", "overlap"):
                low, high = figures[f"{metric}_range"] or (None, None)
                rows.append({"test_on": name, "metric": metric, "value": figures[metric], "low": low, "high": high})
        return rows

    def _scored(self, network: nn.Module, task: Task, part: Part) -> Scored:
        """At the plain thresholds."""
        contract, labels, people = self.subject.contract, part.table["label"].tolist(), part.table["person"].to_numpy()
        if task.kind == "mask":
            network = network.to(self.device).eval()
            segmenter = Segmenter(network, lambda it: it.argmax(-1, keepdim=True), task, contract.samples, self.device)
            return on_pixels(task, segmenter.over(part).counts[:, 0], people)
        values = values_of(task, outputs_on([network], part, contract, self.device, "Scoring")[0])
        answers = answers_to(task, truth_of(task, labels), values, plain_thresholds(task))
        return Scored(task, scored_classes(task, labels), answers, people)


def _rows(plain: Scored, thresholds: Array | None, *, elsewhere: bool) -> list[Figures]:
    """In another set, only the classes that both have count."""
    task, answers, tuned = plain.task, plain.answers, plain
    if thresholds is not None:
        tuned = replace(plain, answers=answers_to(task, answers.truth, answers.values[:, : task.outputs], thresholds))
    if elsewhere and task.kind in ("class", "multilabel"):
        shared = answers.truth.any(0) & (np.arange(len(plain.names)) < task.outputs)
        if not shared.any():
            return []
        plain, tuned = plain.on(shared), tuned.on(shared)
    return tidy_scores(plain, tuned.answers)
