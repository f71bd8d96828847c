"""Which device to use, and how to get the most from it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from fewlabel.core.errors import UserError, some
from fewlabel.data.windows import MOST_HOST_BYTES, Windows
from fewlabel.train.team import free_processes

# Parameters of glibc's mallopt(3), and their default values.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULT_TRIM_THRESHOLD, DEFAULT_MMAP_MAX = 128 * 1024, 65536

_tuned = ContextVar("tuned", default=False)


def choose_device(name: str = "auto") -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. For `all`, it is that of the first process."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count() if name != "cpu" else 0)]
    known = dict.fromkeys(("auto", "all"), [*cards, "cpu"][0]) | {"cpu": "cpu"} | {card: card for card in cards}
    if cards:
        known["cuda"] = cards[0]
    if name not in known:
        raise UserError(f"There is no device {name!r} on this machine. Give --device one of: {', '.join(known)}.")
    return torch.device(known[name])


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # processors with AMX have this too


def mixed_precision(device: torch.device) -> torch.autocast:
    """A graph would go on using a cached copy of the weights."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False)


@contextmanager
def products_in_tf32(allowed: bool) -> Iterator[None]:
    """Whether a GPU may round the factors of float32 matrix products to 11 bits, whatever the caller has set."""
    products = torch.backends.cuda.matmul
    # Only the newer switch can always be read, and only the older keeps both in step, as the compiler needs.
    before, products.allow_tf32 = products.fp32_precision == "tf32", allowed
    try:
        yield
    finally:
        products.allow_tf32 = before


def describe_device(device: torch.device) -> str:
    """With the other processes that help, or else the GPUs that could."""
    if (processes := free_processes()) > 1:
        return f"{device.type} in {processes} processes"
    idle = [f"cuda:{it}" for it in range(torch.cuda.device_count()) if device.type == "cuda" and it != device.index]
    return f"{device}" + (f", leaving {some(idle)} idle (see --device all)" if idle else "")


def keep_resident_if_it_fits(windows: Windows, device: torch.device) -> None:
    """On a CPU, batches come straight from the memory-mapped store, and only what is slow to read is kept."""
    if windows.resident is not None:
        return
    if device.type == "cuda" and windows.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        windows.keep_on(device)
    elif windows.lazy and windows.nbytes < MOST_HOST_BYTES:
        windows.keep_on(torch.device("cpu"))


def generator_of(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block, and give the caller's random state back after it."""
    with torch.random.fork_rng([device.index] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        generator_of(device).manual_seed(seed)
        yield


@contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """Set the process up for repeating one computation many times on `device`."""
    if device.type == "cuda":
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with torch.cuda.device(device):
                yield
        finally:
            torch.backends.cudnn.benchmark = before
    elif platform.libc_ver()[0] == "glibc" and not _tuned.get():
        # By default each large tensor is mapped and unmapped, so that every step faults all its pages in again.
        libc = ctypes.CDLL(None)
        token = _tuned.set(True)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        try:
            yield
        finally:
            _tuned.reset(token)
            libc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
            libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_TRIM_THRESHOLD)
            libc.malloc_trim(0)
    else:
        yield
