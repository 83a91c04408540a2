"""What only the operating system can do or tell: the page cache, syncs, and the use of disk and memory."""

import ctypes
import mmap
import os
import platform
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

libc = ctypes.CDLL(None, use_errno=True)


def files(path: Path) -> list[Path]:
    """The files of a store, or the one file of any other format."""
    return sorted(path.iterdir()) if path.is_dir() else [path]


def sync(path: Path) -> None:
    """Makes a new file and its directory entry durable."""
    for each in (path, path.parent):
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def remove(path: Path) -> None:
    """Also waits for the file system to record it, so that the next measurement does not."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    sync(path.parent)


def disk_usage(path: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in files(path))


def cached_fraction(path: Path) -> float:
    cached = total = 0
    for file in files(path):
        size = file.stat().st_size
        if size == 0:
            continue
        pages = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
        mapped = np.memmap(file, mode="r")
        if libc.mincore(ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(size), ctypes.c_void_p(pages.ctypes.data)):
            raise OSError(ctypes.get_errno(), "mincore failed", str(file))
        cached += int((pages & 1).sum())
        total += len(pages)
    return cached / total


def evict(path: Path) -> None:
    """Drops these files, and no others, from the page cache. They must be synced and unmapped."""
    for _ in range(3):  # Pages that are still being read ahead survive a pass.
        for file in files(path):
            with file.open("rb") as stream:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if (left := cached_fraction(path)) <= 0.001:
            return
    raise RuntimeError(f"{left:.1%} of {path} stays in memory; is it on a tmpfs? Choose a disk with --directory")


def read_through(path: Path) -> None:
    """Brings the files into the page cache."""
    buffer = bytearray(1 << 21)
    for file in files(path):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def ensure_cached(path: Path, read: Callable[[Path], object] = read_through) -> None:
    """Some kernels drop idle pages even while memory is plentiful, so the files may have to be read again."""
    for _ in range(3):
        if (cached := cached_fraction(path)) >= 0.999:
            return
        read(path)
    raise RuntimeError(f"only {cached:.1%} of {path} is in memory; a warm measurement needs more free memory")


def back_free_memory(size: int) -> None:
    """Touches and frees the memory that the page cache is about to take.

    A virtual machine may hand free pages back to its host within seconds. Writing to those costs several times what the
    disk does, and would fall on whichever contender came after a pause.
    """
    with mmap.mmap(-1, size + size // 4 + (64 << 20), flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # A kernel without huge pages refuses the hint.
            memory.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1


def settle_malloc() -> None:
    """Makes glibc merge its freed blocks now, so that the next contender is not timed doing it."""
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(100):  # Each request sorts 10,000 blocks at most.
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(1 << 16))))


def _proc_number(file: str, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+)", Path("/proc", file).read_text(), re.MULTILINE)
    if not found:
        raise ProcessLookupError(f"/proc/{file} has no {key}")
    return int(found[1])


def bytes_read() -> int:
    """From disks, by this process."""
    return _proc_number("self/io", "read_bytes")


def bytes_written() -> int:
    """What this process has written so far: the bytes passed to write calls or the pages dirtied, if more."""
    return max(_proc_number("self/io", "wchar"), _proc_number("self/io", "write_bytes"))


class PrivatePeak:
    """Samples a process's anonymous memory every 2 ms. `peak` is the most seen, or for this process the most gained."""

    def __init__(self, child: int | None = None) -> None:
        self._status = f"{child or 'self'}/status"
        libc.malloc_trim(0)  # Or memory that malloc kept could be reused unseen.
        self._baseline = 0 if child else self._current()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.peak = 0

    def _current(self) -> int:
        return _proc_number(self._status, "RssAnon") * 1024

    def _watch(self) -> None:
        while True:
            try:
                self.peak = max(self.peak, self._current() - self._baseline)
            except (FileNotFoundError, ProcessLookupError):
                return
            if self._done.wait(0.002):
                return

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def threads() -> int:
    return int(os.environ.get("TSRDB_THREADS") or cores())


def describe(directory: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    mounts = {Path(line.split()[1]): line.split()[2] for line in Path("/proc/mounts").read_text().splitlines()}
    file_system = next(mounts[parent] for parent in (directory, *directory.parents) if parent in mounts)
    memory = _proc_number("meminfo", "MemTotal") / (1 << 20)
    cpu = model[1] if model else platform.machine()
    return f"{cpu}, {cores()} cores, {memory:.0f} GiB of memory, {file_system}, Linux {platform.release()}"
