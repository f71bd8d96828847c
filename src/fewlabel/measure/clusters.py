"""Clusters of items, the items that stand for them, and what they are made of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array

from fewlabel.core.progress import say
from fewlabel.core.seeds import seed_for
from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.windows import HOST, Rows
from fewlabel.measure.kmeans import Assignment, Elbow, Vectors, assign, elbow, fit_centres
from fewlabel.measure.labelling import Labelling

MOST_LABELS_SHOWN = 10
DOMINANT = 0.75  # of a cluster's items


@dataclass(frozen=True)
class Clusters:
    """Each item's cluster, numbered from 0 for the one with the most of the `fitted` rows."""

    found: Assignment
    fitted: Rows
    count: int
    elbow: Elbow | None

    @classmethod
    def of(
        cls,
        vectors: Vectors,
        fitted: Rows,
        count: int | None,
        seed: int,
        most: int | None = None,
        device: torch.device = HOST,
    ) -> Clusters:
        """Fit on the rows `fitted`, and assign all. With no `count`, the elbow chooses, up to `most`."""
        curve = None
        if count is None:
            say("Seeking the number of clusters.")
            curve = elbow(vectors, fitted, seed_for(seed, "elbow"), device)
            count = min(curve.chosen, most or curve.chosen)
        say(f"Fitting {count:,} clusters to {len(fitted):,} items.")
        centres = fit_centres(vectors, fitted, count, seed_for(seed, "clusters"), device)
        say(f"Assigning {len(vectors):,} items.")
        cluster, distance = assign(vectors, centres, device)
        sizes, all_sizes = (np.bincount(it, minlength=count) for it in (cluster[fitted], cluster))
        number = np.argsort(np.lexsort((-all_sizes, -sizes)))
        return cls(Assignment(number[cluster], distance), fitted, int(np.count_nonzero(all_sizes)), curve)

    def in_turns(self, among: Rows) -> tuple[Rows, Rows]:
        """Those rows in order: each cluster's most central, largest cluster first; then each one's second; and so on.

        Also gives the turn of each, from 0.
        """
        rows = among[np.argsort(self.found.distance[among], kind="stable")]
        cluster = self.found.cluster[rows]
        turn = pd.Series(cluster).groupby(cluster).cumcount().to_numpy()
        order = np.lexsort((cluster, turn))
        return rows[order], turn[order]

    def representatives(self, among: Rows, count: int) -> Rows:
        return self.in_turns(among)[0][:count]

    def figures(self, patient: Rows, labels: Labelling | None) -> dict[str, Any]:
        """What a shared report may show. `patient` and `labels` have an entry for each item."""
        cluster = self.found.cluster
        by_patient = _counts(cluster, patient, self.count)
        sizes, tops = by_patient.sum(1), by_patient.max(1).toarray().ravel()
        columns = {
            "cluster": np.arange(1, self.count + 1),
            "items": sizes,
            "fitted": np.bincount(cluster[self.fitted], minlength=self.count),
            "patients": (by_patient > 0).sum(1),
            "top_patient_share": (tops / sizes).round(4),
        }
        rows = pd.DataFrame(columns).to_dict("records")
        # It says nothing where one patient has that much of the whole cohort.
        dominated = float(sizes[tops > DOMINANT * sizes].sum() / len(cluster))
        figures = {
            "count": self.count,
            "inertia": self.found.inertia,
            "elbow": self.elbow and self.elbow._asdict(),
            "patients": len(np.unique(patient)),
            "in_dominated_clusters": dominated if np.bincount(patient).max() <= DOMINANT * len(patient) else None,
            "labels": None,
            "clusters": rows,
        }
        if labels is not None and len(known := np.flatnonzero(labels.known)):
            by_label = _counts(cluster[known], labels.code[known], self.count, len(labels.truth))
            enough = (_counts(cluster[known], patient[known], self.count) > 0).sum(1) >= FEWEST_PATIENTS
            for row, count, total, shown in zip(rows, by_label.sum(1), by_label @ labels.truth, enough, strict=True):
                row |= {"labelled": int(count), "labels": _make_up(total / count, labels) if shown else None}
            figures["labels"] = {"kind": labels.task.kind, "items": len(known)} | _agreement(by_label, labels)
        return figures


def _counts(cluster: Rows, group: Rows, clusters: int, groups: int | None = None) -> Any:
    """A sparse (clusters, groups) table of how many items each pair has."""
    shape = clusters, groups or group.max() + 1
    return coo_array((np.ones(len(cluster), np.int64), (cluster, group)), shape=shape).tocsr()


def _make_up(means: NDArray[np.float64], labels: Labelling) -> dict[str, float]:
    """The mean of a number, or the share of the items that have each of the commonest classes."""
    if labels.task.kind == "number":
        return {"mean": float(means[0])}
    commonest = np.argsort(-means, kind="stable")[:MOST_LABELS_SHOWN]
    return {labels.names[at]: round(float(means[at]), 4) for at in commonest if means[at]}


def _agreement(by_label: Any, labels: Labelling) -> dict[str, float | None]:
    """Of two labelled items from one cluster, and of any two: how often their labels are equal, or how far apart.

    Pairs, since the share of a cluster's commonest label rises with the number of clusters whatever they hold.
    """

    def among(counts: Any) -> float | None:
        sizes = counts.sum(1)
        if not (paired := sizes > 1).any():
            return None
        if labels.task.kind == "number":
            values = labels.truth[:, 0] - labels.task.centre
            sums = 2 * (sizes * (counts @ values**2) - (counts @ values) ** 2).clip(min=0)
        else:
            sums = (counts * counts).sum(1) - sizes
        mean = float((sums[paired] / (sizes[paired] - 1)).sum() / sizes[paired].sum())
        return mean**0.5 if labels.task.kind == "number" else mean

    return {"within": among(by_label), "chance": among(by_label.sum(0)[None])}
