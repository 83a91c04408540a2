"""Quantizing and dequantizing in memory, on one thread, beside torch and memcpy."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from .measure import Run, speed, timed
from .programs import BIN
from .workloads import MIB

F32, SYMMETRIC, AFFINE = 1, 1, 2  # From tsrdb.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From malloc.h.


class Scaling(ctypes.Structure):
    _fields_ = (("scale", ctypes.c_double), ("zero_point", ctypes.c_int8))


def checked(function: Callable[..., int], *arguments: object) -> None:
    if status := function(*arguments, None):
        raise RuntimeError(f"libtsrdb failed with status {status}")


@contextmanager
def memory_recycled() -> Iterator[None]:
    """Makes malloc reuse freed memory, so that torch, which allocates its output, is not timed on page faults."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        mallopt(M_MMAP_MAX, 65536)
        mallopt(M_TRIM_THRESHOLD, 128 << 10)


def quantize_in_torch(values: torch.Tensor) -> torch.Tensor:
    low, high = torch.aminmax(values)
    return torch.quantize_per_tensor(values, max(-float(low), float(high)) / 127, 0, torch.qint8)


def compare(run: Run, library: ctypes.CDLL) -> None:
    values = torch.randn(run.scale.size(256 * MIB) // 4, generator=torch.Generator().manual_seed(0))
    codes, restored = torch.ones_like(values, dtype=torch.int8), torch.ones_like(values)  # Their pages are touched.
    source, middle, target = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (values, codes, restored))
    count, size, scaling = ctypes.c_size_t(values.numel()), ctypes.c_size_t(values.nbytes), ctypes.byref(Scaling())

    def quantize(scheme: int) -> None:
        checked(library.tsr_quantize, F32, source, count, scheme, middle, count, scaling)

    library.tsr_kernels_name.restype = ctypes.c_char_p
    how = f"one thread, {library.tsr_kernels_name().decode()}"

    work = f"Quantize {values.nbytes // MIB} MiB of f32 ({how})"
    contenders: dict[str, Callable[[], object]] = {
        "tsrdb": partial(quantize, SYMMETRIC),
        "tsrdb, affine": partial(quantize, AFFINE),
        "torch": partial(quantize_in_torch, values),
        "limit: reading twice": lambda: (values.sum(), values.sum()),
    }
    samplers = {name: partial(timed, action) for name, action in contenders.items()}

    def race(work: str, shown_as: str) -> None:
        ours, _, peer, limit = run.interleave(work, samplers, 11).values()
        run.judge(work, ours, peer, speed(2))
        run.show("quantizing", shown_as, ours, peer, limit=limit)

    race(work, work)
    with memory_recycled():
        for _ in range(3):
            quantize_in_torch(values)
        race(f"{work}, torch reusing its memory", "Quantize, beside a torch that reuses its memory")

    work = f"Dequantize to {values.nbytes // MIB} MiB of f32 ({how})"
    quantize(SYMMETRIC)
    contenders = {
        "tsrdb": partial(checked, library.tsr_dequantize, middle, count, scaling, F32, target, size),
        "limit: memcpy": partial(ctypes.memmove, target, source, values.nbytes),
    }
    results = run.interleave(work, {name: partial(timed, action) for name, action in contenders.items()}, 15)
    run.judge(work, results["tsrdb"], results["limit: memcpy"], speed(0.8))
    run.show("quantizing", work, results["tsrdb"], limit=results["limit: memcpy"])


def kernels(run: Run) -> None:
    """Quantize and dequantize f32 in memory."""
    library, threads = ctypes.CDLL(str(BIN.parent / "lib" / "libtsrdb.so")), torch.get_num_threads()
    library.tsr_set_threads(1)
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(action="ignore"):  # torch deprecates its quantized tensors.
            compare(run, library)
    finally:
        library.tsr_set_threads(0)
        torch.set_num_threads(threads)
