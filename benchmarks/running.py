"""How the benchmarks run a command or a function apart from themselves, and what they say of the outcome."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch


def fewlabel(*arguments):
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "fewlabel", *map(str, arguments), "--quiet"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"fewlabel {arguments[0]} failed")
    print(f"  fewlabel {arguments[0]}: {time.perf_counter() - started:.0f} s, peak {usage.ru_maxrss / 2**20:.2f} GiB")


def in_new_process(function, *arguments):
    """Its outcome and peak GB. The process has imported what this script does, and has run nothing."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([Path(sys.argv[0]).stem, "torch._dynamo"])
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # the server does not take this script's
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def seconds_of(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def spread(values, digits=2):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def hardware(device):
    cores = f"{torch.get_num_threads()} CPU cores ({torch.backends.cpu.get_cpu_capability()})"
    return f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else cores}; torch {torch.__version__}"
