"""Reads cut and altered copies of generated signal and image files, each in a process with caps on memory and time.

A copy must be read rightly, or be refused with its name and cause. Other values are excused only where the format has
no way to tell: no checksum over what was altered, or no stated length.
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import wfdb

import fewlabel as fl
from fewlabel.data.admission import contract_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))
writers, images = map(import_module, ("writers", "images"))

SECONDS, BYTES = 20, 2_000_000_000
NO_LENGTH = (".csv", ".tsv", ".txt", ".ts", ".hea")
CHECKSUMMED = (".dat", ".npz", ".png")
DAMAGES = ("cut", "bytes at the start", "bytes anywhere", "zeros", "a number")


def originals(folder):
    signal, pixels = writers.twelve_leads(1000), images.filled(512, 512)
    pixels[64:448, 64:448] = images.texture(384, 384)
    for name, write in writers.WRITERS.items():
        write(folder / name.partition(".")[0] / name, signal)
    writers.write_edf(folder / "gaps/gaps.edf", signal, onsets=[0, 1, 2, 3, 4, 5, 6, 7, 20, 21])
    writers.write_ts(folder / "ts/ts.ts", np.split(signal[:, :2], 4), list("abab"))
    for name in ("npy", "212", "png", "jpg", "tif", "svs"):
        (folder / name).mkdir()
    np.save(folder / "npy/npy.npy", signal)
    packed = {"formats": "212", "channel_names": ["I", "II"], "units": ["mV", "mV"]}
    wfdb.write_signals(folder / "212/packed", signal[:, :2], fs=100, kind="physical", **packed)
    for name in ("png", "jpg", "tif"):
        images.write_image(folder / name / f"patch.{name}", pixels[200:296, 200:296])
    images.write_slide(folder / "svs/slide.svs", pixels, compression="zlib")
    return sorted(folder.glob("*/*"))


def damaged(content, how, rng):
    content, at = bytearray(content), rng.integers(len(content))
    numbers = list(re.finditer(rb"\d+", content[:4000]))
    if how == "cut":
        return content[:at]
    if how == "zeros":
        content[at : at + 300] = bytes(len(content[at : at + 300]))
    elif how == "a number" and numbers:
        start, end = numbers[rng.integers(len(numbers))].span()
        wild = rng.choice([b"0", b"-1", b"99999999", b"1e-9", b"4000000000"])
        content[start : start + len(wild) if rng.random() < 0.5 else end] = wild
    else:
        for at in rng.integers(min(len(content), 400) if "start" in how else len(content), size=rng.integers(1, 5)):
            content[at] = rng.choice([0, 255, 127, rng.integers(256)])
    return content


def read(folder, contract):
    """All its windows, or else the refusal."""
    cohort = fl.load(folder)
    fl.inspect(cohort, quiet=True)
    part, lost = cohort.decoded(contract)
    if len(lost):
        return f"{folder}/{lost['file'].iloc[0]}: {lost['problem'].iloc[0]}"
    windows = part.windows(contract).sample.numpy()
    return f"{folder}: lost tiles are counted" if part.lost_tiles() else windows


def judge(folder, contract, expected, pipe):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + BYTES,) * 2)
    os.environ["FEWLABEL_CACHE"] = f"{folder} cache"
    try:
        found = read(folder, contract)
    except fl.UserError as error:
        found = str(error)
    if not isinstance(found, str):
        pipe.send("right" if np.array_equal(found, expected) else "other values")
    elif re.search("MemoryError|allocate", found):
        pipe.send(f"FAULT, only the cap stopped it: {found}")
    else:
        pipe.send("refused" if folder.name in found else f"FAULT, no name: {found}")


def outcome(folder, contract, expected):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=judge, args=(folder, contract, expected, theirs))
    process.start()
    process.join(SECONDS)
    process.kill()
    return ours.recv() if ours.poll() else f"FAULT, {'a hang' if process.exitcode is None else 'a crash'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the copies that show a fault")
    options, counts, excused, known = parser.parse_args(), Counter(), Counter(), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEWLABEL_CACHE"] = f"{scratch}/cache"
        files = originals(Path(scratch, "originals"))
        for folder in {it.parent for it in files}:
            contract = contract_for([fl.load(folder)], fl.Settings(size=128 if folder.name == "svs" else None))
            known[folder] = contract, read(folder, contract)
            assert not isinstance(known[folder][1], str), known[folder][1]
        for number in range(options.copies):
            file, how = files[number % len(files)], DAMAGES[number // len(files) % len(DAMAGES)]
            copy = shutil.copytree(file.parent, Path(scratch, f"copy{number}"))
            (copy / file.name).write_bytes(
                damaged(file.read_bytes(), how, np.random.default_rng([options.seed, number]))
            )
            found = outcome(copy, *known[file.parent])
            if found == "other values" and (
                file.suffix in CHECKSUMMED or (how == "cut" and file.suffix not in NO_LENGTH)
            ):
                found = "FAULT, misread"
            if found.startswith("FAULT"):
                print(f"{copy.name}, {file.name}, {how}: {found[:300]}", flush=True)
                if options.keep:
                    shutil.copytree(copy, options.keep / copy.name)
            counts[found.partition(",")[0]] += 1
            excused[f"{file.name}, {how}"] += found == "other values"
            shutil.rmtree(copy)
    print(f"{dict(counts)}\nOther values, by file and damage: {dict(sorted((+excused).items()))}")
    sys.exit(bool(counts["FAULT"]))


if __name__ == "__main__":
    main()
