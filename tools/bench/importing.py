"""The section on the import command."""

import subprocess

from . import machine, workloads
from .contenders import SAFETENSORS
from .measure import Run, cost, size, speed, timed
from .programs import BIN, cli, command_line, execute
from .report import format_bytes
from .workloads import GIB, MIB


def import_file(run: Run) -> None:
    """Import 2 GiB of safetensors under a memory limit, against cp plus sync."""
    SAFETENSORS.time_save(workloads.llama(run.scale.size(2 * GIB)), run.directory)
    source, store, copy = SAFETENSORS.path(run.directory), run.directory / "imported.tsr", run.directory / "copy"

    def time_import() -> float:
        machine.remove(store)
        machine.ensure_cached(source)
        machine.back_free_memory(source.stat().st_size)
        return timed(lambda: cli("import", store, source, ulimit="-d 262144"))

    def time_copy() -> float:
        machine.remove(copy)
        machine.ensure_cached(source)
        machine.back_free_memory(source.stat().st_size)
        seconds = timed(lambda: execute(command_line("cp", "--reflink=never", source, copy)))
        return seconds + timed(lambda: execute(command_line("sync", copy, run.directory)))

    amount = format_bytes(source.stat().st_size)
    what = f"Import {amount}"
    ours, limit = run.interleave(what, {"tsrdb": time_import, "limit: cp plus sync": time_copy}, 3).values()
    run.judge(f"{what} under `ulimit -d 262144`", ours, limit, speed(0.8))
    run.show("checkpointing", f"{what} of safetensors", ours, limit=limit)

    # Measure memory without the limit, which could hide how much the import takes when it can.
    machine.remove(store)
    argv = command_line(BIN / "tsrdb", "import", store, source)
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process, machine.PrivatePeak(process.pid) as memory:
        remarks = process.communicate()[1]
    if process.returncode != 0:
        raise RuntimeError(f"the import gave {process.returncode}: {remarks.decode(errors='replace')}")
    run.judge(f"{what}: peak private memory", size("tsrdb", memory.peak), size("the goal", 256 * MIB), cost(1))
    run.show("memory", f"Private memory to import {amount}", size("tsrdb", memory.peak))
