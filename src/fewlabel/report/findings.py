"""The findings that open each command's report."""

from collections.abc import Callable

from fewlabel.measure.scores import Figures
from fewlabel.report.cluster_verdict import of_clusters
from fewlabel.report.cohort_verdict import elsewhere, of_adaptation, of_evaluation, of_second_site, of_shift
from fewlabel.report.study import of_study
from fewlabel.report.verdict import helped, more_labels, quality, trust, usable
from fewlabel.report.wording import Finding


def _of_fit(results: Figures) -> list[Finding]:
    opening = [quality(results), helped(results), *elsewhere(results)]
    return [*opening, *more_labels(results), *trust(results), *of_second_site(results)]


BY_COMMAND: dict[str, Callable[[Figures], list[Finding]]] = {
    "fit": _of_fit,
    "pretrain": usable,
    "evaluate": of_evaluation,
    "shift": of_shift,
    "adapt": of_adaptation,
    "cluster": of_clusters,
    "study": of_study,
}


def findings(results: Figures) -> list[Finding]:
    return BY_COMMAND[results["command"]](results)
