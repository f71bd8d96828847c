"""An exported model's answers for the items that a table lists, with neither torch nor fewlabel. See export.py."""

import csv
import json
import os
import re
import sys
import time
from fractions import Fraction
from functools import cache
from itertools import groupby
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import edfio
import numpy as np
import onnxruntime
import wfdb
from PIL import Image
from scipy.signal import resample_poly


@cache
def read(path, rate):
    """(channels, *space); or for an array file, its items."""
    if path.suffix == ".npz":
        return np.load(path)["x"]
    if path.suffix == ".edf":
        return np.stack([it.data for it in edfio.read_edf(path).signals])
    if path.suffix:
        return np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)
    record = wfdb.read_record(path, layout="uniform")
    x, ratio = record.signals.values.T, Fraction(rate / record.metadata.fs).limit_denominator(10_000)
    level = x.mean(1, keepdims=True)
    return x if ratio == 1 else resample_poly(x - level, *ratio.as_integer_ratio(), axis=1, padtype="line") + level


def peak():
    """In GiB. `getrusage` would count the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def main(file, data, table, out):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    session, rows = onnxruntime.InferenceSession(file, options), list(csv.DictReader(table.open()))
    contract = json.loads(session.get_modelmeta().custom_metadata_map["contract"])
    rate, side = contract["rate"], contract["samples"]
    first = session.get_outputs()[0].name

    def item(row):
        x = read(data / row["file"] if data.is_dir() else data, rate)
        return (x[int(row["row"])] if "row" in row else x).astype(np.float32)

    def spans(own):
        """A flat window is a gap, and each stretch between two goes in alone."""
        x, starts = item(own[0]), np.array([round(float(it["start"]) * rate) for it in own])
        blocks = x[:, : x.shape[1] // side * side].reshape(len(x), -1, side)
        gaps, found = side * np.flatnonzero(~np.ptp(blocks, axis=2).any(0)), []
        for begin, end in zip([0, *gaps + side], [*gaps, x.shape[1]], strict=True):
            if len(inside := starts[(starts >= begin) & (starts < end)]):
                found += session.run([f"window_{first}"], {"x": x[None, :, begin:end], "starts": inside - begin})
        return np.hstack(found)[0]

    def wholes(own):
        return session.run([first], {"x": np.stack([item(it) for it in own])})[0]

    for row in rows:
        item(row)  # reading is not timed
    timeline = "start" in rows[0]
    batches = [list(own) for _, own in groupby(rows, lambda it: it["file"])] if timeline else [rows]
    found = {}
    for name, each in (("single", [[it] for it in rows[:200]]), ("batched", batches)):
        started = time.process_time()
        found[name] = np.concatenate([(spans if timeline else wholes)(it) for it in each])
        found[f"{name}_seconds"] = (time.process_time() - started) / len(found[name])
        found[f"{name}_peak"] = peak()
    assert not {"torch", "fewlabel"} & set(sys.modules)
    np.savez(out, **found)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
