"""A grid of experiments, and its report."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import islice, permutations
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import pandas as pd
import torch

from fewlabel.core.errors import PassingError, UserError, cause_of, require_among
from fewlabel.core.files import write_json
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.tables import write_table
from fewlabel.data.catalogue import content_of
from fewlabel.data.subject import Subject
from fewlabel.measure.tidy import COLUMNS, over_seeds
from fewlabel.models.cost import Cost
from fewlabel.models.experiment import Experiment
from fewlabel.models.grid import CONTROLS, POOLED, Grid, StudyBook
from fewlabel.report.shareable import write_report
from fewlabel.train.device import choose_device, describe_device
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.compared import sizes
from fewlabel.workflows.output import Output, provenance, thinned
from fewlabel.workflows.study_sets import Named, SetOptions, load_sets

MOST_EXPERIMENTS = 100_000
SCALE = {name for name in StudyBook.model_fields if name.startswith("most_") or name.endswith("_scale")}

Makers = list[tuple[str, Callable[[], list[Subject]]]]  # by name, what makes a grid's subjects or says why it cannot


class Planned(NamedTuple):
    grid: str
    experiment: Experiment

    @property
    def point(self) -> dict[str, Any]:
        """Its place in the table of results."""
        it = self.experiment
        place = {"grid": self.grid, "data": it.subject.name}
        place |= {"test_on": next(iter(it.subject.tests))} if it.grid.adapts else {}
        return place | it.cell._asdict() | {"encoder": _shareable(it.recipe.encoder), "start": it.start_name}


def _shareable(encoder: str) -> str:
    """A file of weights goes by its name alone."""
    return path.name if (path := Path(encoder).expanduser()).is_absolute() or path.exists() else encoder


def study(
    recipe: str | Path,
    data: Named = (),
    labels: Named = (),
    *,
    out: str | Path,
    quick: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[SetOptions],
) -> Output:
    """Run the grids of a shipped study, or of a TOML file, on each data set. `results.csv` has every score.

    `data` and `labels` each take one path, several in matching order, or a mapping by the sets' names. The same call
    on an unfinished `out` goes on from where it stopped. A `dry_run` only prints the cost.
    """
    started = time.monotonic()
    output = Output(out)
    output.require_free()
    with quietly(quiet and not dry_run), on_all_cards(device):
        book, chosen = StudyBook.read(str(recipe), quick=quick), choose_device(device)
        sets, content = load_sets(book, Path(recipe).expanduser().parent, data, labels, options)
        request = digest("study", book.model_dump_json(exclude={"data"}), content)
        notes: list[str] = []
        plan = list({str(it.point): it for it in _planned(book, sets, chosen, notes)}.values())
        named = {Path(it.experiment.recipe.encoder).expanduser() for it in plan}
        request = digest(request, *(content_of(str(it)) for it in sorted(named) if it.is_file()))
        if not output.is_due(request):
            return output
        problems = _costed(plan, output, notes)
        if not dry_run:
            with output.claimed(request):
                outcomes = _carried_out(plan, problems, output)
                results = _results(book, sets, plan, outcomes) | {"notes": notes, "quick": quick}
                results |= provenance(chosen, started)
                output.write_results(results)
                write_report(output.report, results)
    return output


def _planned(book: StudyBook, sets: dict[str, Subject], device: torch.device, notes: list[str]) -> Iterator[Planned]:
    """Every experiment, with its recipe checked. `notes` gains a line for each set that a grid cannot use."""
    for name, grid in book.active_grids().items():
        if grid.size * len(sets) ** 2 > MOST_EXPERIMENTS:
            raise UserError(f"The grid {name} is too large: the limit is {MOST_EXPERIMENTS:,} experiments. Divide it.")
        for source in set(grid.pretrain_on) - {"same", "each", *POOLED}:
            require_among("set to pretrain on", source, sets)
        chosen = {it: sets[require_among("data set", it, sets)] for it in grid.data or sets}
        chosen = {name: it for name, it in chosen.items() if it.has_labels}
        for home, make in _pairs(grid, chosen, book.most_pairs) if grid.adapts else _homes(grid, chosen):
            try:
                subjects = make()
            except UserError as error:
                notes.append(f"{grid.title or name}: left out for {home}, since {cause_of(str(error))}.")
                continue
            for subject in subjects:
                for cell in grid.cells(subject.name, list(sets)):
                    experiment = Experiment(book, grid, cell, subject, sets, device)
                    assert experiment.recipe  # a mistake in it stops the study, rather than one experiment
                    yield Planned(name, experiment)


def _homes(grid: Grid, sets: dict[str, Subject]) -> Makers:
    def subjects(home: Subject) -> list[Subject]:
        return home.by_domain() if grid.test_on == "domains" else [home if grid.validation else home.unvalidated()]

    return [(name, partial(subjects, home)) for name, home in sets.items()]


def _pairs(grid: Grid, sets: dict[str, Subject], most: int | None) -> Makers:
    """The grid's pairs, or else all, among the sets or among the domains of a lone one."""
    domains = {name: it.unvalidated() for name, it in sets.items()}
    domains = domains if len(sets) > 1 else next(iter(sets.values())).domains()

    def subjects(source: Subject, target: Subject) -> list[Subject]:
        return [source.adapted_to(target)]

    pairs = list(islice(grid.pairs or permutations(domains, 2), most or MOST_EXPERIMENTS))
    if grid.size * len(pairs) > MOST_EXPERIMENTS:
        raise UserError(f"There are too many pairs: the limit is {MOST_EXPERIMENTS:,} experiments. Name some in pairs.")
    return [
        (" to ".join(pair), partial(subjects, *(domains[require_among("domain", it, domains)] for it in pair)))
        for pair in pairs
    ]


def _outcome_path(output: Output, experiment: Experiment) -> Path:
    return output.checkpoints / f"{experiment.key}.json"


def _costed(plan: Sequence[Planned], output: Output, notes: Sequence[str]) -> dict[str, str]:
    """Print what is left to do. Returns, by key, why each experiment that cannot be run cannot."""
    distinct = {it.experiment.key: it.experiment for it in plan}
    due = {key: it for key, it in distinct.items() if not _outcome_path(output, it).exists()}
    trained = {path.stem for path in output.checkpoints.glob("*.safetensors")}
    cost, problems = Cost(set(trained)), {}
    for key, experiment in due.items():
        try:
            cost.add(experiment)
        except PassingError:
            raise
        except UserError as error:
            problems[key] = str(error)
    if len(problems) == len(distinct):
        raise UserError(f"No experiment can be run. {[*problems.values(), *notes, 'Every grid is skipped.'][0]}")
    lines = [
        f"Left out     {count:,}: {problem}" for problem, count in pd.Series(problems.values()).value_counts().items()
    ]
    say(
        "\n".join([*lines, *notes, ""])
        + f"Cost         {len(due) - len(problems):,} experiments on {len(cost.encoders - trained):,} new encoders: "
        f"about {timedelta(seconds=round(cost.seconds))} (h:m:s) on {describe_device(plan[0].experiment.device)}"
    )
    return problems


def _carried_out(plan: Sequence[Planned], problems: Mapping[str, str], output: Output) -> list[dict[str, Any]]:
    """Each experiment's outcome, stored as soon as it is known. The table is written after each grid."""
    outcomes: list[dict[str, Any]] = []
    for number, planned in enumerate(plan, start=1):
        experiment = planned.experiment
        if not (path := _outcome_path(output, experiment)).exists():
            try:
                if experiment.key in problems:
                    raise UserError(problems[experiment.key])
                outcome = experiment.run(output.checkpoints)
                outcome |= {"losses": thinned(outcome["losses"])} if experiment.pretrains else {}
                first = next(
                    (it for it in outcome["scores"] if it["metric"] in ("macro_f1", "overlap")), outcome["scores"][0]
                )
                shown = f"{first['metric']} {first['value'] or 0:.3f}"
            except PassingError:
                raise
            except UserError as error:
                # Only the cause, since the rest may name a file and the report is passed on.
                outcome = {"problem": (shown := cause_of(str(error))), "scores": []}
            write_json(path, outcome)
            point = " ".join(str(it) for it in planned.point.values() if it not in ("", None))
            say(f"{number}/{len(plan)}  {point}: {shown}")
        outcomes.append(json.loads(path.read_bytes()))
        if number == len(plan) or plan[number].grid != planned.grid:
            write_table(output.folder / "results.csv", _table(plan, outcomes))
    return outcomes


def _table(plan: Sequence[Planned], outcomes: Sequence[dict[str, Any]]) -> pd.DataFrame:
    rows = [
        planned.point | {"labels": outcome.get("labels"), "problem": outcome.get("problem", "")} | row
        for planned, outcome in zip(plan, outcomes, strict=False)
        for row in outcome["scores"] or [{}]
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"labels": "Int64", "value": float})


def _results(
    book: StudyBook, sets: dict[str, Subject], plan: Sequence[Planned], outcomes: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    table, grids = _table(plan, outcomes), {}
    for name, rows in table.groupby("grid", sort=False):
        grid = book.grids[name]
        own = [
            (planned.point, outcome) for planned, outcome in zip(plan, outcomes, strict=True) if planned.grid == name
        ]
        grids[name] = {
            "title": grid.title or name,
            "columns": grid.columns,
            "scores": json.loads(over_seeds(rows, CONTROLS).to_json(orient="records")),
            "problems": rows.loc[rows["problem"].ne(""), "problem"].value_counts().to_dict(),
            "curves": [
                point | {key: it.get(key) for key in ("curve", "losses")}
                for point, it in own
                if grid.curves and it["scores"]
            ],
        }
    return {
        "command": "study",
        "title": book.title or book.name,
        "metric": book.metric,
        "scale": book.model_dump(include=SCALE, exclude_defaults=True),
        "sets": {name: _census(subject) for name, subject in sets.items()},
        "grids": grids,
    }


def _census(subject: Subject) -> dict[str, Any]:
    parts = {"training": subject.training, "validation": subject.validation, "test": subject.tests[subject.name]}
    return {"input": subject.contract.describe()} | sizes(parts)
