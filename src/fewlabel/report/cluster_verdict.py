"""What the clusters show, in plain words."""

from fewlabel.core.errors import counted
from fewlabel.measure.clusters import DOMINANT
from fewlabel.measure.scores import Figures
from fewlabel.report.wording import Finding

MOSTLY_DOMINATED = 0.5  # of the items


def of_clusters(results: Figures) -> list[Finding]:
    return [_count(results), *_patients(results), *_labels(results["labels"]), _sample(results)]


def counted_as_one(results: Figures) -> str:
    data = results["data"]
    return "patient" if data["patients_stated"] else "slide" if data["unit"] == "tiles" else "recording"


def _count(results: Figures) -> Finding:
    data, elbow, count = results["data"], results["elbow"], results["count"]
    headline = f"{data['items']:,} {data['unit']} were put in {counted(count, 'cluster')}."
    if not elbow:
        detail = "That is the number asked for." if count == results["asked"] else "Too few items differ to make more."
    elif elbow["clear"]:
        detail = f"The curve of inertia has a clear bend at {elbow['chosen']:,}."
    else:
        detail = (
            f"The curve of inertia flattens gradually, with no clear bend. Its elbow at {elbow['chosen']:,} is a "
            "convenient number, not a count of natural groups; --clusters sets another."
        )
    if elbow and elbow["chosen"] > count == results["representatives"]["count"]:
        detail += " There are fewer so that --count reaches every one."
    if held := data["items"] - data["fitted"]:
        detail += f" The {held:,} that are kept for validation or testing were assigned, but not fitted or sampled."
    return Finding("How many groups are there?", headline, detail, "good" if elbow and elbow["clear"] else "neutral")


def _patients(results: Figures) -> list[Finding]:
    if results["in_dominated_clusters"] is None or results["patients"] == results["data"]["items"]:
        return []
    who, share = counted_as_one(results), results["in_dominated_clusters"]
    question = f"Do the clusters only tell {who}s apart?"
    detail = f"{share:.0%} of the items are in clusters of which one {who} gives over {DOMINANT:.0%}."
    if share > MOSTLY_DOMINATED:
        cause = "They may show a person, a device or a stain rather than a finding."
        return [Finding(question, f"The clusters mostly follow {who}s.", f"{detail} {cause}", "warning")]
    return [Finding(question, f"The clusters mostly mix {who}s.", detail, "good")]


def _labels(labels: Figures | None) -> list[Finding]:
    if not labels or labels["within"] is None:
        return []
    within, chance = labels["within"], labels["chance"]
    if labels["kind"] == "number":
        headline = f"The labels of two items from one cluster differ by {within:.3g}, and of any two by {chance:.3g}."
    else:
        headline = f"Two items from one cluster have the same label {within:.0%} of the time, and any two {chance:.0%}."
    measure = "root mean squares" if labels["kind"] == "number" else "shares of pairs"
    detail = f"These are {measure} among {labels['items']:,} labelled training items. No label shaped the clusters."
    return [Finding("Do they follow the labels?", headline, detail, "neutral")]


def _sample(results: Figures) -> Finding:
    sampled, total = results["representatives"], results["count"]
    count, reached = sampled["count"], sampled["clusters"]
    reach = "every cluster" if reached == total else f"{reached:,} of the {total:,} clusters"
    detail = "They are the nearest to each centre, taken in turns. Fill in the sheet's label column."
    if count == reached < total:
        detail += f" A --count of {total:,} or more reaches the smaller clusters too."
    return Finding("What is worth labelling?", f"representatives.csv lists {count:,}, from {reach}.", detail, "neutral")
