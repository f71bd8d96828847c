"""Sets labels chosen by `suggest`, in three rounds from none, against half as many again at random.

DATA is as for accuracy.py. One encoder is pretrained without the test patients, and every `fit` goes on from it.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import described

import fewlabel as fl

COUNTS, ROUNDS = {"har": 72, "ptbxl": 171}, 3


def compare(name, data, scratch, options):
    path, sheet, reading = described(name, data, share=0.01)
    cohort, count = fl.load(path, sheet, **reading), COUNTS[name]
    encoder = fl.pretrain(cohort, out=scratch / "encoder", minutes=options.pretraining, quiet=True).folder
    table = cohort.table.assign(row=cohort.table["row"].fillna(0))
    tested, names = table["split"].eq("test"), table["file"] + table["row"].astype(str)
    # An annotator can only label what has a label.
    cohort, table, names, tested = (
        replace(cohort, table=cohort.table[(has := table["label"].ne(""))]),
        table[has],
        names[has],
        tested[has],
    )

    def with_labels(chosen):
        return replace(cohort, table=cohort.table.assign(label=table["label"].where(names.isin(chosen) | tested, "")))

    scores = {}
    for seed in range(options.draws):
        suggested, random = [], np.random.default_rng(seed).permutation(names[~tested])
        for _ in range(ROUNDS):
            picked = fl.suggest(encoder, with_labels(suggested), count=count // ROUNDS, seed=seed, quiet=True)
            suggested += (picked["file"] + (picked["row"].astype(str) if "row" in picked else "0")).tolist()
        for way, chosen in {"suggested": suggested, "random, 1.5 times as many": random[: count * 3 // 2]}.items():
            out = scratch / f"{way} {seed}"
            run = fl.fit(with_labels(chosen), out=out, encoder=encoder, minutes=options.minutes, seed=seed, quiet=True)
            scores.setdefault(way, []).append(run.results["test"][run.results["metric"]]["value"])
    for way, found in scores.items():
        print(f"{name}, {count} labels, {way}: {np.mean(found):.4f} {np.round(found, 4)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--pretraining", type=float, default=2, help="minutes")
    parser.add_argument("--minutes", type=float, default=1, help="for each fit")
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, options.data, Path(scratch), options)


if __name__ == "__main__":
    main()
