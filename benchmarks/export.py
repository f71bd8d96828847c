"""How near onnxruntime alone comes to `predict` on a run's test items, and the CPU time of each.

    python benchmarks/export.py RUN DATA [SHEET]

It writes RUN.onnx. With a SHEET, its items are taken instead. The files are WFDB, EDF, npz or images, with the
model's channels in its order and units. A span must be one window long.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fewlabel as fl


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def main(run, data, sheet=None):
    rows = pd.read_csv(sheet or run / "predictions.csv").filter(["file", "row", "start", "end"])
    export, model = fl.export, fl.load_model(run)
    with tempfile.TemporaryDirectory() as scratch:
        file, table, answers = run.with_suffix(".onnx"), Path(scratch, "rows.csv"), Path(scratch, "answers.npz")
        exported, seconds = timed(export, run, out=file, quiet=True)
        print(f"Export: {seconds:.0f} s, {file.stat().st_size / 1e6:.1f} MB, own check {exported.difference:.1g}")
        rows.to_csv(table, index=False)
        alone = [sys.executable, Path(__file__).with_name("onnx_alone.py"), file, data, table, answers]
        subprocess.run(alone, check=True)
        found = dict(np.load(answers))

    options = {"device": "cpu", "quiet": True}
    fl.predict(model, data, rows=rows, **options)  # fills the cache
    predicted, seconds = timed(fl.predict, model, data, rows=rows, **options)
    print(f"predict, from its cache: {1000 * seconds / len(rows):.1f} ms for each of {len(rows):,} items")
    wanted = predicted.filter(regex="^p_") if model.task.classes else predicted[["prediction"]]
    wanted = np.stack(predicted["prediction"]) if model.task.kind == "mask" else wanted.to_numpy()
    for name in ("single", "batched"):
        error = np.abs(found[name] - wanted[: len(found[name])].astype(float))
        said = f"{np.count_nonzero(error)} of {error.size:,} pixels" if error.ndim > 2 else f"at most {error.max():.1g}"
        cost = f"{1000 * found[f'{name}_seconds']:.1f} ms each, peak {found[f'{name}_peak']:.2f} GiB"
        print(f"onnxruntime, {len(error):,} items {name}: differs by {said}; {cost}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
