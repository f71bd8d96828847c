"""Times every reader on a small and a large generated file, beside the plain library call. Run it on a quiet machine.

Ours is the header and then all channels, as when a file is first decoded. Memory is the peak of what Python and NumPy
allocate, measured in a run of its own, so it leaves out mapped files and the parsers' own buffers.
"""

import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import edfio
import h5py
import numpy as np
import pandas as pd
import pydicom
import wfdb
from scipy.io import loadmat

from fewlabel.readers.discover import discover
from fewlabel.readers.formats import FORMATS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import writers

SMALL = 5000  # samples of twelve leads
DISCOVERED = 20_000


def write_npy(path, signal):
    np.save(path, signal)
    return path


def write_har(path, signal):
    return writers.write_har(path.parent, signal[: len(signal) // 128 * 128, :9].reshape(-1, 128, 9).swapaxes(1, 2))


def in_records(write, samples):
    return lambda path, signal: write(path, signal[: len(signal) // samples * samples].reshape(-1, samples, 12))


def plain_hdf5(path):
    with h5py.File(path) as file:
        return file["signal" if "signal" in file else "tracings"][...]


def plain_ts(path):
    from aeon.datasets import load_from_ts_file

    return load_from_ts_file(str(path))


def plain_har(path):
    return [np.loadtxt(file) for file in path.parent.iterdir()]


# For each file name: the samples of the large input, and the plain call.
CASES = {
    "wfdb.hea": (1_000_000, partial(wfdb.read_record, layout="expanded")),
    "edf.edf": (2_000_000, lambda path: [signal.data for signal in edfio.read_edf(path).signals]),
    "bdf.bdf": (1_000_000, lambda path: [signal.data for signal in edfio.read_bdf(path).signals]),
    "csv.csv": (1_000_000, pd.read_csv),
    "npy.npy": (1_000_000, np.load),
    "npz.npz": (1_000_000, lambda path: np.load(path)["signal"]),
    "mat.mat": (1_000_000, loadmat),
    "mat73.mat": (1_000_000, plain_hdf5),
    "hdf5.h5": (1_000_000, plain_hdf5),
    "code.h5": (2_000_000, plain_hdf5),
    "ts.ts": (100_000, plain_ts),
    "har.txt": (100_000, plain_har),
    "muse.xml": (300_000, None),
    "aecg.xml": (100_000, None),
    "dicom.dcm": (1_000_000, lambda path: pydicom.dcmread(path).waveform_array(1)),
}
WRITERS = writers.WRITERS | {
    "csv.csv": lambda path, signal: writers.write_table(path, signal[:, :3], names=writers.LEADS[:3]),
    "npy.npy": write_npy,
    "code.h5": in_records(writers.write_tracings, 4000),
    "ts.ts": in_records(writers.write_ts, 100),
    "har.txt": write_har,
}


def ours(path):
    source = FORMATS[path.suffix](path)
    channels = source.read(range(len(source.describe().channels)))
    return list(map(np.array, channels)) if path.suffix == ".npy" else channels  # which is only mapped so far


def measure(read, path, repeats):
    """The best seconds, and the peak in MB."""
    seconds = min(timeit.repeat(partial(read, path), number=1, repeat=repeats))
    tracemalloc.start()
    read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main():
    signal = writers.twelve_leads(max(large for large, _ in CASES.values()))
    print("format      samples  file MB   ours s  plain s  ratio  ours MB  plain MB")
    for name, (large, plain) in CASES.items():
        for samples, repeats in ((SMALL, 5), (large, 2)):
            with tempfile.TemporaryDirectory() as folder:
                path = WRITERS[name](Path(folder) / name, signal[:samples])
                size = sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
                seconds, peak = measure(ours, path, repeats)
                plain_seconds, plain_peak = measure(plain, path, repeats) if plain else (np.nan, np.nan)
            line = f"{Path(name).stem:8}{samples:11,}{size:9.1f}{seconds:9.4f}{plain_seconds:9.4f}"
            line += f"{seconds / plain_seconds:7.1f}{peak:9.1f}{plain_peak:10.1f}"
            print(line.replace("nan", "  -"), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        for number in range(DISCOVERED):
            for suffix in (".hea", ".mat"):
                (Path(folder) / f"{number}{suffix}").touch()
        start = time.perf_counter()
        found = len(discover(Path(folder)).sources)
        print(f"Discovering {found:,} WFDB records: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
