"""Pretrains by a peer's usual recipe, then gives `fewlabel pretrain` a quarter of that time, and probes both alike.

DATA holds `har/har.npz`, `ptbxl-full/` and `crc-full/`, as docs/figures.md describes. The peer's clock leaves out
reading its data. Ours is the whole call on a filled cache, with its report. Each peer has the precision and layout
that benchmarks/objectives.py finds fastest.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from lightly.transforms import SimCLRTransform
from pathology import in_class_folders
from peers import contrastive, plain
from peers.common import Enough, Network, Trial, ecg_views
from PIL import Image
from running import hardware, seconds_of
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewlabel as fl
from fewlabel.data.split import split_cohort
from fewlabel.data.windows import HOST
from fewlabel.train.device import has_bfloat16

LABELS, DRAWS, MOST_TESTED = (100, 1000), 3, 2200
SIDE = 96


def trial_of(x, batch_size, epochs, **more):
    steps = iter(range(round(epochs * (len(x) // batch_size)) - 1))

    def tick():
        if next(steps, None) is None:
            raise Enough

    return Trial(x, torch.zeros(len(x)), batch_size, HOST, has_bfloat16(HOST), tick, **more)


def signals_of(part, contract):
    windows = part.windows(contract)
    return windows.take(torch.from_numpy(np.unique(windows.item, return_index=True)[1])).contiguous()


def har(split, data, epochs=40):
    """TS-TCC, as its paper has it."""
    trial = replace(
        trial_of(signals_of(split.development, split.contract), 128, epochs, encoder="tstcc", crop=128), bfloat16=False
    )
    network = Network(trial)
    return lambda: plain.tstcc(trial, network), lambda part: network.eval()(signals_of(part, split.contract))


def ptbxl(split, data, epochs=3):
    """SimCLR on xResNet1d50 with lightly's loss. It has our views, which do better than its paper's."""
    trial = trial_of(signals_of(split.development, split.contract), 128, epochs, encoder="xresnet1d50", crop=250)
    network, pairs = Network(trial), ((ecg_views(x), ecg_views(x)) for x, _ in trial.batches())

    def features(part):
        crops = signals_of(part, split.contract).unfold(2, 250, 125).transpose(1, 2).flatten(0, 1)
        return network.eval()(crops - crops.mean(2, keepdim=True)).unflatten(0, (len(part), -1)).mean(1)

    return lambda: contrastive.simclr(trial, network, pairs), features


def crc(split, data, epochs=1):
    """lightly's SimCLR on ResNet18, from ImageNet as ours is."""

    def pixels(part, side):
        return np.stack([Image.open(data / it).convert("RGB").resize((side, side)) for it in part.table["file"]])

    trial = trial_of(torch.from_numpy(pixels(split.development, 2 * SIDE)), 64, epochs)
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).to(
        memory_format=torch.channels_last
    )
    pairs = trial.batches(contrastive.ImagePairs(trial, SimCLRTransform(SIDE, vf_prob=0.5, rr_prob=0.5)))
    mean, deviation = (torch.tensor(network.pretrained_cfg[it]) for it in ("mean", "std"))

    def features(part):
        return network.eval()(((torch.from_numpy(pixels(part, SIDE)) / 255 - mean) / deviation).movedim(-1, 1))

    return lambda: contrastive.simclr(trial, network, pairs), features


def probed(x, labels, asked, answers):
    """Macro F1, or macro AUROC where an item has several labels. The penalty is chosen on the labelled items."""
    several = labels.str.contains(";").any()
    model = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=200)))
    grid = {"onevsrestclassifier__estimator__C": [1e-3, 1e-2, 1e-1, 1]}
    if not several:
        return f1_score(answers, GridSearchCV(model, grid, cv=3).fit(x, labels).predict(asked), average="macro")
    truth = answers.str.get_dummies(";").drop(columns="none", errors="ignore")
    known = labels.str.get_dummies(";").reindex(columns=truth.columns, fill_value=0)
    return roc_auc_score(
        truth, GridSearchCV(model, grid, cv=3, scoring="roc_auc").fit(x, known).decision_function(asked)
    )


def compare(name, data, scratch):
    folder = {"har": data / "har/har.npz", "ptbxl": data / "ptbxl-full", "crc": data / "crc-full"}[name]
    sheet = in_class_folders(folder) if name == "crc" else folder / "labels.csv" if name == "ptbxl" else None
    cohort = fl.load(folder, sheet)
    split, rng = split_cohort(cohort, fl.Settings()), np.random.default_rng(0)
    labelled = split.development.where(split.development.table["label"].ne(""))
    labelled, test = labelled.at(rng.permutation(len(labelled))[: 2 * LABELS[-1]]), split.test.spread(MOST_TESTED)

    torch.manual_seed(0)
    train, theirs = {"har": har, "ptbxl": ptbxl, "crc": crc}[name](split, folder)
    started = time.perf_counter()
    with suppress(Enough):
        train()
    seconds = time.perf_counter() - started
    own_seconds = seconds_of(lambda: fl.pretrain(cohort, out=scratch, minutes=0.96 * seconds / 4 / 60, quiet=True))
    encoder = fl.load_encoder(scratch).encoder

    def ours(part):
        windows = part.windows(split.contract)
        each = pd.DataFrame(encoder(windows.take(torch.arange(len(windows)))))
        return torch.tensor(each.groupby(windows.item).mean().to_numpy())

    draws = {count: [rng.permutation(len(labelled))[:count] for _ in range(DRAWS)] for count in LABELS}
    for side, features, taken in (("peer", theirs, seconds), ("fewlabel", ours, own_seconds)):
        with torch.no_grad():
            x, asked = (
                torch.cat([features(it.at(rows)) for rows in np.array_split(np.arange(len(it)), len(it) // 32)]).numpy()
                for it in (labelled, test)
            )
        scores = [
            [probed(x[rows], labelled.table["label"][rows], asked, test.table["label"]) for rows in each]
            for each in draws.values()
        ]
        cells = " | ".join(f"{np.mean(it):.3f} ({min(it):.3f} to {max(it):.3f})" for it in scores)
        print(f"| {name} | {side} | {taken:.0f} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=["har", "ptbxl", "crc"])
    options = parser.parse_args()
    print(f"{hardware(HOST)}\n\n| Data | | Seconds | {' | '.join(f'{it:,} labels' for it in LABELS)} |")
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, options.data, Path(scratch))


if __name__ == "__main__":
    main()
