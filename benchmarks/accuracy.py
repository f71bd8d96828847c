"""Runs `fit` with nothing but a time budget on public data, beside the figures to beat.

DATA holds `har/har.npz`, `ptbxl-full/` (all WFDB records, and `labels.csv` with the official split), and `bonn`,
`sleep`, `hapt`, `cwru`, `mitdb` and `chapman`. Those six are set against aeon's MiniRocket on the same labels and
windows. Every score is worked out here by scikit-learn, and checked against the run's own.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from running import fewlabel
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from fewlabel.workflows.job import Job

# The set, its share of the labels, the minutes on two cores, and the score to reach there and on a GPU.
TABLE = {
    "har-1": ("har", 0.01, 10, 0.95, 0.965),
    "har-100": ("har", 1, 10, 0.985, 0.99),
    "ptbxl-1": ("ptbxl", 0.01, 20, 0.871, 0.885),
    "ptbxl-10": ("ptbxl", 0.1, 20, 0.91, 0.92),
    "ptbxl-100": ("ptbxl", 1, 30, 0.93, 0.94),
}
OTHERS = ("bonn", "sleep", "hapt", "cwru", "mitdb", "chapman")
GPU_MINUTES, OTHER_MINUTES = 5, 5
MOST_LEFT_OUT = 4000


def described(name, data, share=1):
    """The set's path, its sheet or None, and how to read it."""
    folder, alone = data / name, {"one_file_per_patient": True}
    if name == "har":
        return folder / "har.npz", None, {}
    if name == "bonn":
        return folder, None, {"rate": 173.61} | alone
    if name == "mitdb":  # de Chazal's halves
        halves = {"file": [114, 208, 209, 223, 100, 200, 213, 232], "split": ["train"] * 4 + ["test"] * 4}
        return folder, pd.DataFrame(halves), alone
    if name == "chapman":
        return folder, pd.read_csv(folder / "rhythm.csv", dtype=str), {}
    folder = data / "ptbxl-full" if name == "ptbxl" else folder
    sheet = pd.read_csv(folder / "labels.csv", dtype=str)
    if name == "ptbxl":  # a share is of folds 1 to 8, so fold 9 is then unlabelled
        return folder, sheet.assign(label=sheet["label"].mask(sheet["split"].eq("val") & (share < 1))), {}
    if name == "sleep":  # each side has one of the two nights with five stages
        others = sorted(set(sheet["patient"]) - {"ucddb018", "ucddb022"})
        tested = sheet["patient"].isin([*others[::3], "ucddb022"])
    else:
        tested = sheet["patient"] > "user03" if name == "hapt" else sheet["domain"] > "1"
    return (
        folder,
        sheet.assign(split=np.where(tested, "test", "train")),
        {"rate": 12000} | alone if name == "cwru" else {},
    )


def score(task, truth, values, chosen=None):
    present = truth.any(0)
    if task.kind == "multilabel":
        return roc_auc_score(truth[:, present], values[:, present])
    chosen = values.argmax(1) if chosen is None else chosen
    return f1_score(truth.argmax(1), chosen, labels=np.flatnonzero(present), average="macro")


def fitted(name, data, minutes, share=1, seed=0):
    """The test score of a real run, and its job."""
    path, sheet, reading = described(name, data, share)
    with tempfile.TemporaryDirectory() as scratch:
        run, options = Path(scratch, "run"), ["--minutes", minutes, "--label-fraction", share, "--seed", seed]
        options += [f"--{key.replace('_', '-')}" + ("" if it is True else f"={it}") for key, it in reading.items()]
        if sheet is not None:
            sheet.to_csv(Path(scratch, "labels.csv"), index=False)
            options += ["--labels", Path(scratch, "labels.csv")]
        fewlabel("fit", path, "--out", run, *options)
        results, own = json.loads((run / "results.json").read_text()), pd.read_csv(run / "predictions.csv")
    job = Job.of(path, sheet, (), None, "cpu", reading | {"seed": seed})
    task, metric = job.development.task, results["metric"]
    truth, values = (
        task.truth(job.split.test.table["label"].tolist()),
        own[[f"p_{it}" for it in task.classes]].to_numpy(),
    )
    found = score(task, truth, values, pd.Index(task.classes).get_indexer(own["prediction"]))
    reported = results["test"][metric]
    np.testing.assert_allclose(found, reported["value"], atol=1e-6)
    each = {key: f"{it['test']['value']:.3f} ({it['share']:.0%})" for key, it in results["candidates"].items()}
    print(f"  {results['data']['development']['labelled']} labels; {metric} {found:.4f}", end=" ")
    print(f"({reported['low']:.3f} to {reported['high']:.3f}); without unlabelled data", end=" ")
    print(f"{results['baseline']['test']['value']:.4f}: {results['pretraining']['outcome']}\n    {each}")
    return found, job


def aeon_score(job):
    """The better test score of a plain and a class-balanced ridge, each with its leave-one-out penalty.

    Where that would take too long, it gets the best test score of several penalties.
    """
    from aeon.transformations.collection.convolution_based import MiniRocket

    data, test = job.development, job.split.test
    windows, examples, item = data.examples
    own, theirs = windows.of(examples), test.windows(data.contract)
    x, tested = (
        it.take(torch.from_numpy(rows)).numpy() for it, rows in ((windows, own), (theirs, np.arange(len(theirs))))
    )
    rocket = MiniRocket(n_jobs=torch.get_num_threads(), random_state=0).fit(np.ascontiguousarray(x))
    features, new = (
        pd.DataFrame(rocket.transform(np.ascontiguousarray(it))).groupby(owner).mean().to_numpy(np.float32)
        for it, owner in ((x, windows.item[own]), (tested, theirs.item))
    )
    scaler, truth, scores = StandardScaler().fit(features), data.truth[item].astype(np.float32), []
    features, new, wanted = (
        scaler.transform(features),
        scaler.transform(new),
        data.task.truth(test.table["label"].tolist()),
    )
    balanced = 1 / (truth @ truth.mean(0)).clip(min=0.01)
    for weights in [None, balanced / balanced.mean()] if data.task.kind == "class" else [None]:
        if len(features) <= MOST_LEFT_OUT:
            outputs = [RidgeCV(np.logspace(-1, 6, 15)).fit(features.astype(float), truth, weights).predict(new)]
        else:
            outputs = [Ridge(it).fit(features, truth, weights).predict(new) for it in (1e2, 1e4, 1e6)]
        scores += [score(data.task, wanted, it) for it in outputs]
    return max(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*TABLE, *OTHERS], default=[*TABLE, *OTHERS])
    parser.add_argument("--minutes", type=float, help="for each run, instead of its own budget")
    parser.add_argument("--draws", type=int, default=3, help="of a share of the labels")
    options, gpu, ratios = parser.parse_args(), torch.cuda.is_available(), []
    for row in options.only:
        print(row)
        if row in TABLE:
            name, share, minutes, *targets = TABLE[row]
            minutes = options.minutes or (GPU_MINUTES if gpu else minutes)
            seeds = range(options.draws if share < 1 else 1)
            scores = [fitted(name, options.data, minutes, share, seed)[0] for seed in seeds]
            print(f"  mean {np.mean(scores):.4f} in {minutes:g} minutes; to reach: {targets[gpu]}")
        else:
            ours, job = fitted(row, options.data, options.minutes or OTHER_MINUTES)
            peer = aeon_score(job)
            ratios.append((1 - ours) / (1 - peer) if peer < 1 else 1.0 if ours == 1 else np.inf)
            print(f"  aeon's MiniRocket {peer:.4f}; our error is {ratios[-1]:.2f} times its error")
    if ratios:
        print(f"Mean ratio of errors {np.mean(ratios):.2f}, to reach 0.85; the largest {max(ratios):.2f}, at most 1.1")


if __name__ == "__main__":
    main()
