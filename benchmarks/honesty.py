"""Checks the report by simulation: whether its intervals hold the truth, and whether it sees skill where none is."""

import argparse
import tempfile

import numpy as np

import fewlabel as fl
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.models.decision import answers_to

TESTED, POPULATION, SAMPLES, TRIALS = 30, 6000, 500, 20
LABELLINGS = {
    "two classes": lambda cause: np.where(cause[:, 0] > 0.4, "b", "a"),
    "three classes": lambda cause: np.array(list("abc"))[np.digitize(cause[:, 0], [-0.5, 0.7])],
    "several labels": lambda cause: [";".join(np.array(["a", "b"])[it]) or "none" for it in cause > [0, 0.8]],
    "a number": lambda cause: cause[:, 0],
}


def simulated(rng, patients, each, blur):
    """Signals whose pitches follow two causes, blurred by each patient's own offset. Returns them, and the patients."""
    patient = np.arange(patients).repeat(each)
    cause = 0.7 * rng.normal(size=(patients, 2))[patient] + 0.7 * rng.normal(size=(len(patient), 2))
    cycles = 14 + 3 * (cause + blur * rng.normal(size=(patients, 2))[patient])
    x = np.sin(2 * np.pi * cycles[..., None] * np.arange(128) / 128 + rng.uniform(0, 7, (len(patient), 2, 1)))
    return (x + rng.normal(0, 0.3, x.shape)).astype(np.float32), cause, patient


def fitted(cohort, minutes, seed=0):
    with tempfile.TemporaryDirectory() as out:
        run = fl.fit(cohort, out=out, minutes=minutes, seed=seed, quiet=True)
        return run.results, run.model


def coverage(minutes):
    """A real model's score on thousands of patients is the truth, which each sample's interval should hold."""
    for name, labelling in LABELLINGS.items():
        rng = np.random.default_rng(0)
        x, cause, patient = simulated(rng, 100, 2, 0.5)
        _, model = fitted(fl.from_arrays(x, label=labelling(cause), patient=patient, split=["train"] * 200), minutes)
        for each in (1, 5):
            x, cause, patient = simulated(rng, POPULATION, each, 0.5)
            table = model.predict(fl.from_arrays(x))
            values = table.filter(regex="^p_" if model.task.classes else "^prediction").to_numpy(float)
            truth = scores.truth_of(model.task, list(map(str, labelling(cause))))
            answers = answers_to(model.task, truth, values, np.array(model.manifest.thresholds))
            held = {}
            for sample in range(SAMPLES):
                rows = np.isin(patient, rng.choice(POPULATION, TESTED, replace=False))
                for metric, it in scores.all_scores(
                    model.task, answers[rows], Bootstrap(patient[rows], sample)
                ).items():
                    held.setdefault(metric, []).append(it)
            for metric, estimates in held.items():
                truth = scores.point_score(metric, answers)
                share = np.mean([it["low"] <= truth <= it["high"] for it in estimates if it["low"] is not None])
                print(f"{name}, {each} a patient, {metric} of {truth:.3f}: held {share:.1%} of the time")


def false_claims(minutes):
    """Half of each cohort's patients are unlabelled. The smaller cohort is cross-validated."""
    for name, patients, each in (("Labels that mean nothing", 300, 2), ("Labels that only tell people apart", 80, 8)):
        skill = gain = 0
        for seed in range(TRIALS):
            rng = np.random.default_rng(seed)
            x, _, patient = simulated(rng, patients, each, 1.5)
            label = rng.choice(["a", "b"], len(x)) if each == 2 else rng.choice(["a", "b"], patients)[patient]
            results, _ = fitted(
                fl.from_arrays(x, label=np.where(patient % 2, label, None), patient=patient), minutes, seed
            )
            skill += results["skill"] == "better"
            gain += bool(results["pretraining"]) and results["pretraining"]["outcome"] == "better"
        tested = results["data"]["test"]
        print(f"{name} ({tested}): skill claimed {skill} and a gain {gain} times in {TRIALS}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["coverage", "claims"], default=["coverage", "claims"])
    parser.add_argument("--minutes", type=float, default=0.15, help="for each fit")
    options = parser.parse_args()
    for name in options.only:
        {"coverage": coverage, "claims": false_claims}[name](options.minutes)


if __name__ == "__main__":
    main()
