"""Pretrains by each method on UCI HAR's training people, and probes the features on its test people.

The encoders come from the real commands, and the probe is scikit-learn's. Beside each is its own encoder, untrained.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewlabel as fl
from fewlabel.models.predictor import encoder_for
from fewlabel.objectives import PRETRAINING

DRAWS = 10


def command(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fewlabel", *map(str, arguments), "--quiet"], check=True)
    return time.perf_counter() - started


def probed(features, label, training):
    """Macro F1 from 1% of the training labels, as a mean and deviation over draws, and from all of them."""

    def f1(chosen):
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(features[chosen], label[chosen])
        return f1_score(label[~training], probe.predict(features[~training]), average="macro")

    classes = [np.flatnonzero(training & (label == name)) for name in np.unique(label)]
    few = [
        f1(np.concatenate([rng.choice(rows, round(len(rows) / 100), replace=False) for rows in classes]))
        for rng in map(np.random.default_rng, range(DRAWS))
    ]
    return f"1% {np.mean(few):.3f} ± {np.std(few):.3f}, all {f1(training):.3f}"


@torch.no_grad()
def untrained_features(folder, x):
    trained = fl.load_encoder(folder)
    torch.manual_seed(0)
    encoder = encoder_for(trained.manifest.architecture, trained.manifest.contract).eval()
    encoder.scale = trained.encoder.scale
    return torch.cat([encoder(chunk) for chunk in torch.from_numpy(x).split(256)]).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("har", type=Path, help="har.npz, with its split")
    parser.add_argument("methods", nargs="*", default=[*PRETRAINING, "ts-tcc/tstcc"], help="METHOD or RECIPE/METHOD")
    options = parser.parse_args()
    har = np.load(options.har)
    label, training = har["label"], har["split"] == "train"
    for method in options.methods:
        with tempfile.TemporaryDirectory() as scratch:
            folder, out = Path(scratch, "encoder"), Path(scratch, "features.npz")
            recipe, name = f"fewlabel/{method}".split("/")[-2:]
            seconds = command(
                "pretrain", options.har, "--recipe", recipe, "--method", name, "--epochs", 40, "--out", folder
            )
            embedding = command("embed", folder, options.har, "--out", out)
            trained = probed(np.load(out)["embedding"], label, training)
            untrained = probed(untrained_features(folder, har["x"]), label, training)
        print(
            f"{method:<7} {trained}; untrained {untrained}; pretrain {seconds:.0f} s, embed {embedding:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
