"""Times tsrdb beside its peers and the machine's limits. Needs an idle machine and 15 GiB of disk."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

from . import chart, gpu, history, importing, machine, many, model, quant, report, shipping, workers
from .measure import Run, run_alone
from .programs import BIN, cli
from .workloads import Scale

SECTIONS: dict[str, Callable[[Run], None]] = {
    "load": model.load,
    "save": model.save,
    "lookup": many.lookup,
    "rows": many.rows,
    "small": many.small,
    "verify": model.verify,
    "once": workers.verify_once,
    "tenfold": model.tenfold,
    "import": importing.import_file,
    "space": history.space,
    "commits": history.commits,
    "collections": history.collections,
    "quant": quant.kernels,
    "shipping": shipping.shipping,
    "gpu": gpu.transfers,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description=__doc__,
        epilog="sections:\n" + "".join(f"  {name:13}{section.__doc__}\n" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="what to run (default: all)")
    parser.add_argument("--quick", action="store_true", help="a smoke test on little data; its figures mean nothing")
    parser.add_argument("--directory", type=Path, default=BIN.parent, help="on the disk to measure (default: build)")
    parser.add_argument("--output", type=Path, default=BIN.parent / "bench", help="for results (default: build/bench)")
    arguments = parser.parse_intermixed_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; there are: {', '.join(SECTIONS)}")
    if not arguments.directory.is_dir():
        parser.error(f"{arguments.directory} is not a directory")
    return arguments


def run_section(name: str, run: Run, parent: Path) -> bool:
    """Returns whether it ran to its end. A failure costs none of the other sections' results."""
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tsrdb-bench-", dir=parent) as directory:
        try:
            # The state that one section leaves malloc in can halve or double a contender's time in the next.
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                part = child.submit(run_alone, SECTIONS[name], Run(run.scale, Path(directory))).result()
        except Exception:
            traceback.print_exc()
            return False
    run.rows += part.rows
    run.trials += part.trials
    run.notes += part.notes
    machine.sync(parent)
    print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    return True


def main() -> int:
    arguments = parse_arguments()
    parent, output = arguments.directory.resolve(), arguments.output
    output.mkdir(parents=True, exist_ok=True)

    run = Run(Scale(arguments.quick), parent)
    failed = [name for name in arguments.sections or SECTIONS if not run_section(name, run, parent)]

    hardware = f"{machine.describe(parent)}; {machine.threads()} threads."
    peers = (f"{name} {version(name)}" for name in ("safetensors", "ztensor", "torch", "gguf", "lmdb", "numpy"))
    software = ", ".join([cli("--version").splitlines()[0], f"Python {sys.version.split()[0]}", *peers]) + "."
    caveat = "A quick run: these figures mean nothing. " if arguments.quick else ""
    caveat += f"Sections that failed: {', '.join(failed)}. " if failed else ""
    lines = [caveat + hardware, software, *run.notes, "Figures are medians, with ranges.", ""]
    summary = "\n".join([*lines, report.targets_table(run)])
    results = {"hardware": hardware, "software": software, "failed": failed, "notes": run.notes, **report.as_json(run)}

    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "results.md").write_text(f"{summary}\n{report.trials_table(run)}", "utf-8")
    charted = [trial for trial in run.trials if trial.charted]
    (output / "chart.svg").write_text(chart.draw(charted, caveat + hardware), "utf-8")
    print(summary)
    print(f"Every contender's figures are in {output}: results.md, results.json and chart.svg.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
