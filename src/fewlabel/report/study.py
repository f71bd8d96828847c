"""A study's grids as the sections of its report, each with its finding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fewlabel.core.errors import counted
from fewlabel.measure.scores import Figures
from fewlabel.measure.tidy import ALL_PAIRS, AXES
from fewlabel.report.study_axes import SETS, label, labels, varied_in
from fewlabel.report.tables import Matrix
from fewlabel.report.wording import METRIC_NAMES, Finding, number

BY_CLASS = {"tuned_macro_f1": ("tuned_f1", "F1"), "macro_auroc": ("auroc", "AUROC"), "dice": ("dice", "Dice")}
OVERLAPS = {
    "overlap": "The overlapping index of each pair",
    "overlap_reference": "That of two halves of the larger set",
}
TABLED = ("macro_f1", "tuned_macro_f1", "macro_auroc", "accuracy", "mae", "kendall_tau", "dice", "iou", *OVERLAPS)
MOST_SETS_BY_CLASS = 4


@dataclass(frozen=True)
class Section:
    """One grid of the results. Only `grid` and `finding` mean anything where it has no scores."""

    grid: Figures
    preferred_metric: str

    @cached_property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame(self.grid["scores"]).astype(dict.fromkeys(("deviation", "gain", "gain_deviation"), float))

    @cached_property
    def metrics(self) -> list[str]:
        return [it for it in TABLED if len(self._overall(it))]

    @cached_property
    def metric(self) -> str:
        return self.preferred_metric if len(self._overall(self.preferred_metric)) else self.metrics[0]

    @cached_property
    def main(self) -> pd.DataFrame:
        return self._overall(self.metric)

    @cached_property
    def varied(self) -> list[str]:
        if self.main["protocol"].eq("adapt").any():  # a pair is named by both of its ends
            return [*SETS, *varied_in(self.main.drop_duplicates([it for it in AXES if it not in SETS]))]
        if self.metric == "overlap":
            return list(dict.fromkeys(["pretrain_on", *SETS, *varied_in(self.main)]))
        return varied_in(self.main)

    @property
    def finding(self) -> Finding:
        if not self.grid["scores"]:
            return Finding(self.grid["title"], "Nothing could be run.", "", "warning")
        return _finding(self.grid["title"], self.main, self.varied, self.metric)

    def heat_maps(self) -> Iterator[tuple[str, Matrix]]:
        if self.metric == "overlap":
            for metric, title in OVERLAPS.items():
                yield f"{title}, the mean of five maps.", self._matrix(self._overall(metric), self.varied, ["test_on"])
        else:
            caption = f"Test {METRIC_NAMES[self.metric]}, the mean over seeds. Darker is better."
            yield caption, self._matrix(self.main, self.varied, self.grid["columns"])

    def by_class(self) -> Iterator[tuple[str, Matrix]]:
        (metric, name), scores = BY_CLASS.get(self.metric, ("f1", "F1")), self.scores[self.scores["class"].ne("")]
        scores = scores[scores["metric"].eq(metric) & scores["label_fraction"].eq(scores["label_fraction"].max())]
        for test, rows in scores.groupby("test_on", sort=False):
            if rows["class"].nunique() > 1 and self.main["test_on"].nunique() <= MOST_SETS_BY_CLASS:
                caption = f"Each class's {name} on {test}, with the most labels. results.csv has its other scores."
                yield caption, self._matrix(rows, [*(settings := varied_in(rows)), "class"], settings)

    def rows(self) -> Iterator[tuple[str, dict[str, Figures]]]:
        """Each setting in words, and its figures by metric."""
        for _, rows in self.scores[self.scores["class"].eq("")].groupby(AXES, dropna=False, sort=False):
            figures = rows.set_index("metric").astype(object).where(pd.notna, None).to_dict("index")
            yield label(rows.iloc[0], self.varied), figures

    def _overall(self, metric: str) -> pd.DataFrame:
        return self.scores[self.scores["class"].eq("") & self.scores["metric"].eq(metric)]

    def _matrix(self, scores: pd.DataFrame, varied: list[str], columns: list[str]) -> Matrix:
        down = labels(scores, [it for it in varied if it not in columns])
        across = labels(scores, [it for it in columns if it in varied])
        means = scores.assign(down=down, across=across).pivot(index="down", columns="across", values="mean")
        means = means.loc[down.unique(), across.unique()].astype(float)
        lead = means.max(axis=None) - means if self.metric == "mae" else means - means.min(axis=None)
        return Matrix(means.map(number, na_action="ignore"), lead / lead.max(axis=None))


def sections(results: Figures) -> list[Section]:
    return [Section(part, results["metric"]) for grid in results["grids"].values() for part in _by_task(grid)]


def of_study(results: Figures) -> list[Finding]:
    return [it.finding for it in sections(results)]


def _by_task(grid: Figures) -> list[Figures]:
    """The grid, or its sets of classes, of masks and of numbers apart, since their scores share no scale."""
    names = {"dice": "masks", "mae": "numbers"}
    tasks = {row["data"]: names[row["metric"]] for row in grid["scores"] if row["metric"] in names}
    parts = {
        task: {
            key: [row for row in grid[key] if tasks.get(row["data"], "classes") == task] for key in ("scores", "curves")
        }
        for task in ("classes", *names.values())
    }
    parts = {task: part for task, part in parts.items() if part["scores"]}
    if len(parts) < 2:
        return [grid]
    return [
        grid | part | {"title": f"{grid['title']}: {task}"} | ({"problems": {}} if at else {})
        for at, (task, part) in enumerate(parts.items())
    ]


def _finding(title: str, scores: pd.DataFrame, varied: list[str], metric: str) -> Finding:
    name, gains = METRIC_NAMES[metric], scores["gain"].dropna()
    detail = f"The {name} runs from {number(scores['mean'].min())} to {number(scores['mean'].max())}."
    if metric == "overlap":
        return Finding(title, detail, "At 1 two sets are alike, though two halves of one stay below that.", "neutral")
    if scores["protocol"].eq("adapt").any():
        return _adaptation_finding(title, scores, name)
    if gains.empty:
        return Finding(title, "No pretrained run has a control to compare with.", detail, "neutral")
    best = scores.loc[gains.idxmax()]
    headline = f"Pretraining scored better than its control in {gains.gt(0).sum()} of {counted(len(gains), 'setting')}."
    detail += f" The largest gain is {number(gains.max(), '+')} ({label(best, varied)})"
    detail += f", and the smallest {number(gains.min(), '+')}." if len(gains) > 1 else "."
    detail += " These are means over seeds, not tests of significance."
    return Finding(title, headline, detail, "neutral")


def _adaptation_finding(title: str, scores: pd.DataFrame, name: str) -> Finding:
    means = scores[scores["data"].eq(ALL_PAIRS)] if scores["data"].eq(ALL_PAIRS).any() else scores
    if (gains := means["gain"].dropna()).empty:
        return Finding(title, "No adapted run has a source-only one to compare with.", "", "neutral")
    best = means.loc[gains.idxmax()]
    detail = (
        f"The best is {label(best, ['method', 'option'])}, with a {name} of {number(best['mean'])} and a gain of "
        f"{number(best['gain'], '+')}. These are means over pairs and seeds, not tests of significance."
    )
    return Finding(
        title, f"{gains.gt(0).sum()} of {len(gains)} settings beat training on the source alone.", detail, "neutral"
    )
