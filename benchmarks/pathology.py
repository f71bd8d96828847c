"""Runs the real commands on tissue, and sets their scores beside a linear probe on ImageNet's ResNet18.

DATA holds the sets that docs/figures.md describes. All scores are worked out here, from the commands' predictions.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from matplotlib.path import Path as Outline
from PIL import Image
from running import fewlabel
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fewlabel.workflows.simulate_tissue import simulate_slides

FEW_LABELS, DRAWS = 50, 5


def imagenet_features(folder, files):
    """The usual baseline: the pooled last stage, at 224 pixels."""
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(network.pretrained_cfg[it])[:, None, None] for it in ("mean", "std"))
    features = []
    for batch in np.array_split(np.array(files), -(-len(files) // 16)):
        x = np.stack([Image.open(folder / it).convert("RGB").resize((224, 224), Image.BILINEAR) for it in batch])
        with torch.no_grad():
            features.append(network((torch.from_numpy(x).movedim(-1, 1) / 255 - mean) / deviation))
    return torch.cat(features).double().numpy()


def probed(x, labels, asked):
    model = LogisticRegressionCV(Cs=np.logspace(-4, 1, 6), scoring="neg_log_loss", max_iter=500)
    return make_pipeline(StandardScaler(), model).fit(x, labels).predict(asked)


def in_class_folders(folder):
    """A sheet for `train*/<class>/` and `test/<class>/`. These sets name no patients."""
    files = sorted(path.relative_to(folder) for path in folder.glob("*/*/*.jpg"))
    rows = [(it.as_posix(), it.as_posix(), it.parts[1], it.parts[0].removesuffix("ing")) for it in files]
    return pd.DataFrame(rows, columns=["file", "patient", "label", "split"])


def fitted(folder, sheet, run, *options):
    """The test rows of `sheet`, with the run's predictions."""
    sheet.to_csv(labels := run.with_suffix(".csv"), index=False)
    fewlabel("fit", folder, "--labels", labels, "--out", run, *options)
    results = json.loads((run / "results.json").read_text())
    for it in results["candidates"].values():
        print(f"    {it['title']}: {it['test']['value']:.3f}, with {it['share']:.0%} of the blend")
    print(f"    reported: {results['test'][results['metric']]}; pretraining: {results['pretraining']['outcome']}")
    return sheet[sheet["split"].eq("test")].merge(pd.read_csv(run / "predictions.csv"), on="file", validate="1:1")


def crc(data, scratch, seed):
    """The sample's 100 test patches tell little, so both are also scored on 1,000 of the full set's."""
    sheet, whole = in_class_folders(data / "crc"), in_class_folders(data / "crc-full")
    test = fitted(data / "crc", sheet, scratch / "crc", "--minutes", 8, "--seed", seed)
    whole[whole["split"].eq("test")].groupby("label").sample(200, random_state=0).to_csv(rows := scratch / "more.csv")
    fewlabel("predict", scratch / "crc", data / "crc-full", "--rows", rows, "--out", scratch / "answers.csv")
    more = pd.read_csv(rows).merge(pd.read_csv(scratch / "answers.csv"), on="file", validate="1:1")
    training = sheet[sheet["split"].eq("train")]
    x = imagenet_features(data / "crc", training["file"])
    for name, it in {"crc": test, "crc-full": more}.items():
        answers = it["prediction"], probed(x, training["label"], imagenet_features(data / name, it["file"]))
        ours, probe = (f1_score(it["label"], own, average="macro") for own in answers)
        print(f"  macro F1 on {len(it):,} patches {ours:.3f}; the probe's {probe:.3f}")


def counts(data, scratch, seed):
    sheet = pd.read_csv(data / "counts/labels.csv")
    donors = np.random.default_rng(seed).permutation(sheet["patient"].unique())
    tested = sheet["patient"].isin(donors[: round(0.3 * len(donors))])
    sheet["split"] = np.where(tested, "test", "train")
    test = fitted(data / "counts", sheet, scratch / "counts", "--minutes", 8, "--seed", seed)
    x, ridge = imagenet_features(data / "counts", sheet["file"]), RidgeCV(np.logspace(0, 5, 11))
    answers = (
        test["prediction"],
        make_pipeline(StandardScaler(), ridge).fit(x[~tested], sheet["label"][~tested]).predict(x[tested]),
    )
    print(
        "  mean absolute error {:.1f}; the probe's {:.1f}".format(
            *(mean_absolute_error(test["label"], it) for it in answers)
        )
    )


def monuseg(data, scratch, seed):
    folder, run, dices = data / "monuseg", scratch / "monuseg", []
    test = fitted(folder, pd.read_csv(folder / "labels.csv"), run, "--minutes", 10, "--seed", seed)
    for true, found in zip(test["mask"], test["prediction"], strict=True):
        dices.append(f1_score(*(np.asarray(Image.open(it)).ravel() > 0 for it in (folder / true, run / found))))
    print(f"  mean Dice of {len(dices)} images: {np.mean(dices):.3f}, from {min(dices):.3f} to {max(dices):.3f}")


def few(data, scratch, seed, minutes=35):
    """One pretraining on the full set's training tiles, then `fit` and the probe on the same draws of 50 labels."""
    folder, scores = data / "crc-full", []
    sheet = in_class_folders(folder)
    sheet.to_csv(scratch / "all.csv", index=False)
    fewlabel(
        "pretrain",
        folder,
        "--labels",
        scratch / "all.csv",
        "--out",
        scratch / "encoder",
        "--minutes",
        minutes,
        "--seed",
        seed,
    )
    print(f"    {json.loads((scratch / 'encoder/results.json').read_text())['data']}")
    training, tested = sheet[sheet["split"].eq("train")], sheet[sheet["split"].eq("test")]
    asked = imagenet_features(folder, tested["file"])
    for draw in range(DRAWS):
        labelled = training.groupby("label").sample(FEW_LABELS // training["label"].nunique(), random_state=draw)
        options = "--encoder", scratch / "encoder", "--minutes", 3, "--seed", seed
        test = fitted(folder, pd.concat([labelled, tested]), scratch / f"few-{draw}", *options)
        answers = test["prediction"], probed(imagenet_features(folder, labelled["file"]), labelled["label"], asked)
        scores.append([f1_score(test["label"], it, average="macro") for it in answers])
        print("  macro F1 {:.3f}; the probe's {:.3f}".format(*scores[-1]))
    (ours, probe), gain = np.mean(scores, 0), -np.diff(scores)
    print(f"  mean {ours:.3f}; the probe's {probe:.3f}; the gain runs from {gain.min():+.3f} to {gain.max():+.3f}")


def lesions(_, scratch, seed):
    """Only slides have labels. A tile is on the lesion if a quarter of it is."""
    folder, run, grid = scratch / "slides", scratch / "lesions", (np.mgrid[:8, :8].reshape(2, -1).T + 0.5) / 8
    simulate_slides(folder, labelled=30, unlabelled=10, tested=20, seed=seed, pixels=3072, lesion_share=0.02)
    test = fitted(folder, pd.read_csv(folder / "labels.csv"), run, "--minutes", 4, "--seed", seed)
    test[test["label"].eq("tumour")][["file"]].to_csv(scratch / "rows.csv", index=False)
    fewlabel("predict", run, folder, "--rows", scratch / "rows.csv", "--out", scratch / "heat.csv")
    areas, hits, sizes = [], [], []
    for file, tiles in pd.read_csv(scratch / "heat-maps/tiles.csv").groupby("file"):
        drawn = json.loads((folder / "truth" / file).with_suffix(".geojson").read_text())["features"]
        points = (tiles[["x", "y"]].to_numpy()[:, None] + grid * tiles["side"].iloc[0]).reshape(-1, 2)
        inside = np.any([Outline(it["geometry"]["coordinates"][0]).contains_points(points) for it in drawn], 0)
        share, heat = inside.reshape(len(tiles), -1).mean(1), (tiles["attention"] * tiles["p_tumour"]).to_numpy()
        areas.append(roc_auc_score(share >= min(0.25, share.max()), heat))
        hits.append(share[heat.argmax()] > 0)
        sizes.append(len(tiles))
    print(f"  the hottest of about {np.mean(sizes):.0f} tiles is on the lesion in {sum(hits)} of {len(hits)} slides")
    print(f"  AUROC of the tiles' heat: {np.mean(areas):.3f}, and {min(areas):.3f} in the worst slide")


def main():
    checks = {it.__name__: it for it in (crc, counts, monuseg, few, lesions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", choices=checks, action="append")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are otherwise deleted")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        for name in options.only or checks:
            print(name)
            checks[name](options.data, folder, options.seed)


if __name__ == "__main__":
    main()
