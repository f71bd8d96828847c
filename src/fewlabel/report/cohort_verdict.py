"""What is known of another cohort, in plain words."""

import math

from fewlabel.core.errors import some
from fewlabel.data.patients import FEW_PATIENTS
from fewlabel.measure.scores import Figures
from fewlabel.report.wording import (
    METRIC_NAMES,
    ONE_FILE_EACH,
    Finding,
    Tone,
    number,
    people,
    sentences,
    size_of,
    with_interval,
)

ELSEWHERE = "Will it hold at another hospital?"
UNCHECKED = {
    "": "",
    "patients": "The model saw none of these recordings, but whether it saw others of these patients could not be "
    "checked.",
    "recordings": "Whether the model saw these patients could not be checked: it came without its run, or "
    "now takes other channels.",
}
NO_PATIENTS = (
    "Where no patient was stated, each recording counts as one. If some have many, a shift is found too easily: give "
    "their sheets with --labels, or --patient-from."
)
NO_SHARED_CLASS = "None of its labels is one of the model's classes."
UNMEASURED = {
    "no labels": "That takes labels for target patients whom adaptation never saw. Give --labels, with rows that are "
    "not marked train.",
    "seen": "The earlier run has seen every labelled patient here. If they are others who only share its patients' "
    "ids, adapt again with --other-people.",
    "one patient": "The target is one patient, whom adaptation saw. For a figure on that patient alone, mark some rows "
    "test and adapt again.",
    "too few patients": "No labelled patient with one of the model's classes was left to score.",
}
CHOICES = {
    "adapted": "The adapted predictors replace the model's own.",
    "blend": "The adapted predictors are blended with the model's own.",
    "refitted": "The model is used with its refitted members, since the network added nothing in reverse validation.",
    "unadapted": "The model is kept as it was, since the adapted predictors did worse in reverse validation.",
}
# The least that is worth a word: ratios, a channel's level in its own amplitudes, and shares.
AMPLITUDE, POWER, LEVEL, SHARE, LEAST_POWER = 1.2, 1.5, 1.0, 0.05, 0.002
SIZES = (0.9, "large"), (0.7, "moderate"), (0, "slight")


def of_shift(results: Figures) -> list[Finding]:
    first, *rest = _shift(results["shift"], "B", "A")
    return [first._replace(detail=sentences(first.detail, not results["patients_stated"] and NO_PATIENTS)), *rest]


def of_evaluation(results: Figures) -> list[Finding]:
    shift = _shift(results["shift"], "this cohort", "the model's own") if results["shift"] else []
    return [_outside(results), _drop("Is that less than at home?", results["drop"], results["metric"]), *shift]


def of_adaptation(results: Figures) -> list[Finding]:
    return [_gain(results), _choice(results), *_shift(results["shift"], "the target", "the source")]


def of_second_site(results: Figures) -> list[Finding]:
    """What the demo adds to its run."""
    if not (second := results.get("second_site")):
        return []
    return [*_shift(second["shift"], "the second site", "the first"), _gain(second["adapted"])]


def elsewhere(results: Figures) -> list[Finding]:
    metric, found = results["metric"], []
    for domain in results["held_out_domains"]:
        if not domain["test"]:
            found.append(Finding(ELSEWHERE, f"There is no score for {domain['name']}.", NO_SHARED_CLASS, "warning"))
            continue
        drop, score = _drop(ELSEWHERE, domain["drop"], metric), with_interval(domain["test"][metric])
        headline = (
            f"On {people(domain['patients'])} of {domain['name']}, held out, its {METRIC_NAMES[metric]} is {score}."
        )
        found.append(drop._replace(headline=headline, detail=f"{drop.headline} {drop.detail}"))
    if not found:
        detail = "These figures are for people and equipment like those in this cohort. Expect a lower score elsewhere."
        detail += " The evaluate command measures it, and so does --hold-out with a domain column."
        found.append(Finding(ELSEWHERE, "Other hospitals were not tested.", detail, "neutral"))
    for domain in (it for it in results["domains"] if it["given_away"]):
        column, best = domain["column"], max(it["auroc"]["value"] or 0 for it in domain["labels"])
        detail = (
            f"Knowing only the {column} ranks patients with an AUROC of up to {number(best)}. The model may have "
            f"learnt the {column} rather than the label: trust the scores within each {column} over the overall one."
        )
        headline = f"The {column} alone predicts {some(domain['given_away'])}."
        found.append(Finding(f"Could it have learnt the {column} instead?", headline, detail, "warning"))
    return found


def _outside(results: Figures) -> Finding:
    metric, matched, unchecked = results["metric"], results["label_map"], UNCHECKED[results["unchecked"]]
    whom = people(results["patients"]) + " that the model never saw" * (not unchecked)
    detail = sentences(
        matched["only_model"]
        and f"The score leaves out {some(matched['only_model'])}, which this cohort has no case of.",
        matched["only_sheet"] and f"The model has no class for {some(matched['only_sheet'])}.",
        f"Of the items, {results['unfamiliar']:.0%} are unfamiliar to it, against about 5% at home.",
        results["patients"] < FEW_PATIENTS and "With so few patients, even an interval is rough.",
        results["data"].get("one_file_per_patient") and ONE_FILE_EACH,
        unchecked,
    )
    headline = f"On {whom}, its {METRIC_NAMES[metric]} is {with_interval(results['test'][metric])}."
    return Finding("How good is it on this cohort?", headline, detail, "neutral")


def _change(metric: str, first: Figures, second: Figures, difference: Figures) -> str:
    name, before, after = METRIC_NAMES[metric], first[metric]["value"], second[metric]["value"]
    if before is None or after is None:
        return f"{name} cannot be worked out"
    verb = "rises" if after > before else "falls" if after < before else "goes"
    return f"{name} {verb} from {number(before)} to {number(after)}, by {size_of(difference[metric])}"


def _drop(question: str, drop: Figures | None, metric: str) -> Finding:
    if not drop:
        detail = "That takes the whole run, with test patients of its own who have some of these classes."
        return Finding(question, "The drop is unmeasured.", detail, "neutral")

    def compared(name: str) -> str:
        return _change(name, drop["home"]["test"], drop["outside"], drop["difference"])

    headline = {
        "lower": "It does worse than at home.",
        "higher": "It does better than at home.",
        "no clear difference": "There is no clear drop from home.",
        "too few patients": "There are too few patients to tell whether it drops.",
    }[drop["outcome"]]
    detail = (
        f"On the classes that both have, its {compared(metric)}." if drop["classes"] else f"Its {compared(metric)}."
    )
    # A ranking can hold where the thresholds do not.
    if misplaced := metric == "macro_auroc" and (drop["difference"]["macro_f1"]["low"] or 0) > 0:
        headline = "Its thresholds do worse than at home." if drop["outcome"] != "lower" else headline
        detail += f" At its own thresholds, {compared('macro_f1')}."
    return Finding(question, headline, detail, "warning" if misplaced or drop["outcome"] == "lower" else "neutral")


def _shift(shift: Figures, second: str, first: str) -> list[Finding]:
    question, remarks = "Do the cohorts differ?", differing(shift["differences"])
    how = Finding(
        f"How does {second} differ from {first}?",
        remarks[0] if remarks else "Amplitude, spectrum and channels are much alike.",
        " ".join(remarks[1:]) or "That compares each cohort's median patient.",
        "neutral",
    )
    overlap = shift.get("overlap") is not None and (
        f"On the map they overlap by {shift['overlap']:.2f}, where two halves of one cohort reach "
        f"{shift['overlap_reference']:.2f}."
    )
    if shift["outcome"] == "too few patients":
        detail = "It takes five a side to tell a difference between cohorts from one between people."
        headline = "There are too few patients to tell whether the cohorts differ."
        return [Finding(question, headline, sentences(detail, overlap), "neutral"), how]
    detail = sentences(
        f"From the data alone, a patient's cohort can be told with an AUROC of {with_interval(shift['auroc'])}, "
        f"where 0.5 is a coin toss (p = {shift['p']:.3f}).",
        overlap,
    )
    if not shift["shifted"]:
        return [Finding(question, "There is no clear shift between the cohorts.", detail, "good")]
    size = next(word for least, word in SIZES if shift["auroc"]["value"] >= least)
    return [Finding(question, f"There is a {size} shift between the cohorts.", detail, "warning"), how]


def differing(differences: Figures) -> list[str]:
    """A sentence for each way in which the second cohort clearly differs from the first."""

    def beyond(ratio: float | None, limit: float) -> bool:
        return ratio is not None and (not ratio or abs(math.log(ratio)) >= math.log(limit))

    def shares(pair: list[float]) -> str:
        return f"{pair[1]:.0%} against {pair[0]:.0%}"

    overall, channels = differences["amplitude_ratio"], differences["channels"]
    lists = {
        "Flat channels differ in how common they are": [
            f"{it['name']} ({shares(it['flat'])})" for it in channels if abs(it["flat"][1] - it["flat"][0]) >= SHARE
        ],
        "Some channels' amplitudes stand apart": [
            f"{it['name']} ({it['ratio']:.2g} times)"
            for it in channels
            if overall and it["ratio"] and beyond(it["ratio"] / overall, AMPLITUDE) and beyond(it["ratio"], AMPLITUDE)
        ],
        "Some channels lie at another level": [
            f"{it['name']} ({it['level'][1]:.3g} against {it['level'][0]:.3g})"
            for it in channels
            if it["level"] and abs(it["level"][1] - it["level"][0]) > LEVEL * max(it["amplitude"])
        ],
        "The spectrum differs": [
            f"{it['ratio']:.2g} times the share of power at {it['name']}"
            for it in differences["bands"]
            if beyond(it["ratio"], POWER) and max(it["share"]) >= LEAST_POWER
        ],
        "The predicted class mix differs": [
            f"{it['name']} ({shares(it['share'])})"
            for it in differences["class_mix"]
            if abs(it["share"][1] - it["share"][0]) >= SHARE
        ],
    }
    what = "contrast is" if differences["images"] else "signals are"
    remarks = [f"Its {what} {overall:.3g} times as large."] if beyond(overall, AMPLITUDE) else []
    return remarks + [f"{opening}: {some(entries, 6)}." for opening, entries in lists.items() if entries]


def _gain(results: Figures) -> Finding:
    question, metric = "Did adaptation help?", results["metric"]
    if not (measured := results["adaptation"]["measured"]):
        return Finding(
            question,
            "The gain from adaptation is unmeasured.",
            UNMEASURED[results["adaptation"]["unmeasured"]],
            "neutral",
        )
    headline = {
        "better": "Adaptation helped.",
        "worse": "Adaptation made it worse: use the earlier run.",
        "no clear difference": "Adaptation did not clearly help.",
        "too few patients": "There are too few test patients to tell whether adaptation helped.",
    }[measured["outcome"]]
    if metric == "macro_auroc" and measured["outcome"] == "no clear difference":
        low, high = (measured["gain"]["macro_f1"][it] or 0 for it in ("low", "high"))
        if low > 0 or high < 0:
            headline = f"Adaptation made its calls {'better' if low > 0 else 'worse'}, with no clear change in ranking."
    whom = f"{people(measured['after']['patients'])} whom adaptation never saw"
    if measured["within_patient"]:
        headline = "The gain for other people is unmeasured."
        whom = "the one patient's rows marked test, which adaptation never saw"

    def compared(name: str) -> str:
        return _change(name, measured["before"]["test"], measured["after"]["test"], measured["gain"]) + "."

    detail = sentences(
        f"On {whom}, the {compared(metric)}",
        metric == "macro_auroc" and f"At its thresholds, {compared('macro_f1')}",
        not measured["within_patient"] and UNCHECKED[results["unchecked"]],
    )
    tones: dict[str, Tone] = {"better": "good", "worse": "warning"}
    return Finding(question, headline, detail, tones.get(measured["outcome"], "neutral"))


def _choice(results: Figures) -> Finding:
    question, facts, tuned = "What was done?", results["adaptation"], results["data"]["tuning"]["items"]
    labels = f"It learnt from {tuned:,} target labels marked train." if tuned else "It used no target label."
    if not facts["reverse"]:
        return Finding(question, f"A new network was trained by {facts['method']}.", labels, "neutral")
    mix = results["task"] == "class" and (
        "The boundaries were moved towards the source's class mix, since the target's clusters allow that."
        if facts["rebalanced"]
        else "The target was not pushed towards the source's class mix."
    )
    how = "The model's members on fixed features were fitted again, with the target's gain and noise. "
    how *= "refitted" in facts["reverse"]
    how += "A network went on pretraining in both domains, and learnt the source's labels in the target's style."
    how += " Then the predictors learnt from their joint guesses for the target." * (results["task"] == "class")
    return Finding(question, CHOICES[facts["choice"]], sentences(how, mix, labels), "neutral")
