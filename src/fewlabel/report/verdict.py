"""What a model or an encoder is worth at home, in plain words."""

from fewlabel.core.errors import counted, some
from fewlabel.data.patients import FEW_PATIENTS
from fewlabel.measure.bootstrap import Estimate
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

MEANINGS = {
    "macro_auroc": "AUROC is the chance that an item with a label is ranked above one without it, averaged over "
    "the labels: 1 is perfect and 0.5 is a coin toss.",
    "macro_f1": "F1 balances missed cases against false alarms, averaged over the classes: 1 is perfect.",
    "dice": "Dice is the overlap of the predicted and the true pixels of a class, averaged over the classes but for "
    "the background: 1 is perfect. Pixels that nobody annotated do not count.",
    "mae": "That is the average distance from the true value, in the labels' unit: 0 is perfect.",
}
UNCHECKED = {
    "": "",
    "patients": "The encoder saw none of the test files, but whether it saw others of these patients could not "
    "be checked.",
    "recordings": "Whether the encoder saw these patients could not be checked: it came without its list of whom it "
    "saw, or took other channels of them.",
}
SKILL = {"better": "", "too few patients": "That is too few patients to tell whether the model beats guessing."}
COLLAPSED = "It gives nearly the same answer for every input"


def usable(results: Figures) -> list[Finding]:
    """For an encoder that has met no label yet."""
    question, rank = "Can the encoder be used?", results["health"]["trained"]["features"]["rank"]
    if results["health"]["collapsed"]:
        return [
            Finding(question, "The encoder collapsed.", f"{COLLAPSED}. Try another method or a lower rate.", "warning")
        ]
    patients = results["data"]["set_aside"]
    detail = "Only labels can tell: give it to fit with --encoder. " + (
        f"It set {counted(patients, 'test patient')} aside for that."
        if patients
        else "Nobody was set aside, so the test patients must be new to it."
    )
    return [
        Finding(question, "The encoder did not collapse.", f"Its features use about {rank:.0f} directions.", "good"),
        Finding("Does it help?", "Whether it helps is unmeasured.", detail, "neutral"),
    ]


def quality(results: Figures) -> Finding:
    question, metric = "How good is it?", results["metric"]
    name = METRIC_NAMES[metric]
    if results["test"] is None:
        unseen = " whom the encoder has not seen" * results["encoder"]["carried"]
        detail = (
            f"No labelled patient{unseen} is in the test part. The {name} on development patients is "
            f"{number(results['held_out']['score'])}, which flatters the model, since it was chosen on them."
        )
        return Finding(question, "There is no test score.", detail, "warning")

    score, patients = results["test"][metric], results["data"]["test"]["patients"]
    if score["value"] is None:
        detail = f"The {people(patients)} in the test part need to include cases both with and without a label."
        return Finding(question, f"The {name} cannot be worked out.", detail, "warning")
    data, encoder, skill = results["data"], results["encoder"], results["skill"]
    folds, unchecked = data["test"]["folds"], UNCHECKED[encoder["unchecked"]]
    model, saw = ("this run", "trained on") if unchecked else ("the model", "saw")
    whom = f", each scored by a model that never {saw} them" if folds else f" that {model} never {saw}"
    absent = [row["name"] for row in results.get("classes", []) if not row["positives"]]
    detail = sentences(
        SKILL.get(skill, "This does not show that the model is any better than guessing."),
        absent and f"The score leaves out {some(absent)}, which no test patient has.",
        MEANINGS[metric],
        metric != "macro_auroc" and f"Giving everyone the same answer scores {number(results['constant'][metric])}.",
        "kappa" in results["test"] and f"Cohen's kappa is {number(results['test']['kappa']['value'])}.",
        folds and f"The score pools {folds} folds. The model itself was then trained the same way, on everyone.",
        data["in_one_fold"]
        and f"All who have {some(data['in_one_fold'])} are in one fold, which could not learn it. That lowers the "
        "score.",
        data.get("one_file_per_patient") and ONE_FILE_EACH,
        unchecked,
        encoder["start"]
        and encoder["start"]["missing"]
        and "No pretrained weights could be had, so it started from random ones, and may fall far short.",
        data["lost_tiles"] and f"{data['lost_tiles']:,} tiles could not be read, and were taken as glass.",
        skill == "better" and patients < FEW_PATIENTS and "With so few patients, even the interval is rough.",
    )
    headline = f"On {people(patients)}{whom}, its {name} is {with_interval(score)}."
    return Finding(question, headline, detail, "good" if skill == "better" and not absent else "warning")


def trust(results: Figures) -> list[Finding]:
    if not (figures := results.get("calibration")):
        return []
    outcome, excess = figures["outcome"], figures["overconfidence"]
    headline = {
        "about right": "On the whole, it is as sure as it should be.",
        "too sure": "It is too sure of its answers.",
        "too cautious": "It is right more often than it says.",
        "too few patients": "There are too few test patients to tell whether its probabilities hold.",
    }[outcome]
    detail = (
        f"The mean probability that it gives its answers is {'below' if excess['value'] < 0 else 'above'} the share of "
        f"them that are right, by {size_of(excess)}. That holds only where the classes are as common as here."
    )
    tone: Tone = "good" if outcome == "about right" else "warning" if outcome == "too sure" else "neutral"
    return [Finding("Can its probabilities be taken at face value?", headline, detail, tone)]


def helped(results: Figures) -> Finding:
    question = "Did the unlabelled data help?"
    if (health := results["encoder"]["health"]) and health["collapsed"] and not results.get("pretraining"):
        return Finding(question, "The encoder collapsed.", f"{COLLAPSED}, so the model does not use it.", "warning")
    if results["test"] is None:
        return Finding(question, "The gain from pretraining is unmeasured.", "That takes test patients.", "neutral")
    comparison = results["pretraining"]
    headline = {
        "better": "Pretraining helped.",
        "worse": "Pretraining did not help: the model without it did better.",
        "no clear difference": "Pretraining did not clearly help.",
        "too few patients": "There are too few test patients to tell whether pretraining helped.",
    }[comparison["outcome"]]
    baseline = results["candidates"].get(comparison["baseline"], results["baseline"])
    detail = (
        f"The model scores {number(results['test'][results['metric']]['value'])}; "
        f"{'the best blend' if baseline is results['baseline'] else 'a candidate'} that uses no unlabelled data scores "
        f"{number(baseline['test']['value'])}. {_gained('On the same patients, pretraining', comparison['difference'])}"
    )
    if comparison["outcome"] == "better" and any(
        it["hurried"] and not it["pretrained"] for it in results["candidates"].values()
    ):
        detail += " The time cut short a network without pretraining, so a longer run may find a smaller gain."
    curve = results["efficiency"]
    if comparison["outcome"] == "better" and curve and (same := curve["same_score"]) and same < curve["labels"][-1]:
        least, most = curve["labels"][0], curve["labels"][-1]
        detail += (
            f" Pretraining was worth {'at least' if same <= least else 'about'} {_roughly(most - same)} labels: with "
            f"it, {_roughly(same)} reach the score that {most:,} reach without."
        )
    return Finding(question, headline, detail, "good" if comparison["outcome"] == "better" else "neutral")


def more_labels(results: Figures) -> list[Finding]:
    if not (curve := results.get("efficiency")):
        return []
    headline = {
        "better": "More labels would probably help: the score is still rising.",
        "little": "More labels would add little: the score has levelled off.",
        "too few patients": "There are too few test patients to tell whether more labels would help.",
    }.get(curve["more_labels"], "It is not clear whether more labels would help.")
    before, last = curve["labels"][-2:]
    detail = _gained(f"Going from {before:,} labels to {last:,}", curve["last_step"])
    detail += " The suggest command picks the next ones." * (curve["more_labels"] == "better")
    return [Finding("Would more labels help?", headline, detail, "neutral")]


def _gained(what: str, gain: Estimate) -> str:
    if all(number(it) == number(0) for it in (gain["value"], gain["low"], gain["high"])):
        return f"{what} made no difference."
    return f"{what} {'lost' if (gain['value'] or 0) < 0 else 'gained'} {size_of(gain)}."


def _roughly(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
