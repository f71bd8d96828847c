"""A study's scores as one long table, and their means over seeds."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
import pandas as pd
import scipy  # its parts load on use

from fewlabel.measure import metrics
from fewlabel.measure.scored import Scored
from fewlabel.measure.scores import Answers, Figures, by_mask_class, score

AxisName = Literal[
    "data",
    "test_on",
    "method",
    "option",
    "encoder",
    "start",
    "views",
    "strength",
    "pretrain_on",
    "pretrain_fraction",
    "pretrain_mpp",
    "protocol",
    "label_fraction",
]
AXES = list(get_args(AxisName))
COLUMNS = ["grid", *AXES, "seed", "labels", "class", "metric", "value", "low", "high", "problem"]
UNADAPTED = "source-only"  # the method that adaptation is compared with
ALL_PAIRS = "mean of pairs"
SHARED_WITH_CONTROL = ["data", "test_on", "method", "encoder", "start", "label_fraction", "seed", "metric"]


def tidy_scores(scored: Scored, tuned: Answers) -> list[Figures]:
    """A row for each metric, overall and by class. `tuned` are the answers at thresholds set on validation patients."""
    plain, bootstrap = scored.answers, scored.bootstrap
    rows: list[Figures] = [{"metric": name, **it} for name, it in scored.overall().items()]
    if scored.task.kind == "number":
        tau = (
            scipy.stats.kendalltau(plain.truth[:, 0], plain.values[:, 0]).statistic if len(plain.truth) > 1 else np.nan
        )
        return [*rows, {"metric": "kendall_tau", "value": None if np.isnan(tau) else float(tau)}]
    if scored.task.kind == "mask":
        by_mask = by_mask_class(scored.names, plain, bootstrap)
        return rows + [{"class": it["name"], "metric": name, **it[name]} for it in by_mask for name in ("dice", "iou")]
    rows.append({"metric": "tuned_macro_f1", **score("macro_f1", tuned, bootstrap)})
    ones, truth = np.ones((1, len(plain.truth))), plain.truth
    present = np.where(truth.any(0), 1, np.nan)
    columns = zip(truth.T, plain.values.T, strict=True)
    by_class = {
        "positives": truth.sum(0),
        "precision": np.nan_to_num(metrics.precision(ones, truth, plain.chosen)[0]) * present,
        "recall": metrics.recall(ones, truth, plain.chosen)[0],
        "f1": metrics.f1(ones, truth, plain.chosen)[0],
        "tuned_f1": metrics.f1(ones, truth, tuned.chosen)[0],
        "auroc": metrics.auroc(ones, truth, plain.values)[0],
        "auprc": np.array([metrics.average_precision(*it) if it[0].any() else np.nan for it in columns]),
    }
    rows += [
        {"metric": f"macro_{name}", "value": float(metrics.macro(by_class[name]))}
        for name in ("precision", "recall", "auprc")
    ]
    rows += [
        {"class": name, "metric": metric, "value": value}
        for metric, values in by_class.items()
        for name, value in zip(scored.names, values.tolist(), strict=True)
    ]
    return [row | {"value": None} if pd.isna(row["value"]) else row for row in rows]


def over_seeds(table: pd.DataFrame, controls: Mapping[str, str]) -> pd.DataFrame:
    """For each setting, class and metric of one grid: `mean`, `deviation` and `seeds`.

    `gain` is the mean improvement over the protocol's control under the same seed, which has the same labels.
    Adaptation's control is the source-only method, and its rows gain means over all pairs of domains.
    """
    table = table[table["value"].notna()].fillna({"class": ""})
    role, shared = "protocol", SHARED_WITH_CONTROL
    if table["protocol"].eq("adapt").any():
        table = pd.concat([table, _over_pairs(table)], ignore_index=True)
        role, shared = "method", [axis for axis in shared if axis not in ("method", "encoder")]
        controls = dict.fromkeys(set(table["method"]) - {UNADAPTED, "target-only"}, UNADAPTED)
    keys = [*shared, "class", "control"]
    theirs = table.rename(columns={role: "control", "value": "baseline"})[[*keys, "baseline"]]
    theirs = theirs[theirs["control"].isin(controls.values())].drop_duplicates(keys)
    paired = table.assign(control=table[role].map(lambda it: controls.get(it, ""))).merge(theirs, "left", keys)
    paired["gain"] = (paired["value"] - paired["baseline"]) * np.where(paired["metric"].eq("mae"), -1, 1)
    groups = paired.groupby([*AXES, "class", "metric"], dropna=False, sort=False)
    return groups.agg(
        mean=("value", "mean"),
        deviation=("value", "std"),
        seeds=("value", "size"),
        gain=("gain", "mean"),
        gain_deviation=("gain", "std"),
        labels=("labels", "max"),
    ).reset_index()


def _over_pairs(table: pd.DataFrame) -> pd.DataFrame:
    """The mean overall scores of each setting that was scored on every one of several pairs."""
    pairs = len(table.drop_duplicates(["data", "test_on"]))
    setting = [axis for axis in [*AXES, "seed", "class", "metric"] if axis not in ("data", "test_on")]
    groups = table[table["class"].eq("")].groupby(setting, dropna=False, sort=False)
    means = groups.agg(value=("value", "mean"), labels=("labels", "max"), pairs=("value", "size")).reset_index()
    return means[means.pop("pairs").eq(pairs) & (pairs > 1)].assign(data=ALL_PAIRS, test_on="")
