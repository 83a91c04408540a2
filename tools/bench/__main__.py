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
from typing import get_args

from . import gpu, history, importing, machine, many, model, pages, quant, report, shipping, workers
from .measure import Run, Use, run_alone
from .programs import BIN, cli
from .workloads import Scale

# In the order of their rows on the performance page.
SECTIONS: dict[str, Callable[[Run], None]] = {
    "load": model.load,
    "once": workers.verify_once,
    "save": model.save,
    "lookup": many.lookup,
    "rows": many.rows,
    "verify": model.verify,
    "tenfold": model.tenfold,
    "import": importing.import_file,
    "shipping": shipping.shipping,
    "small": many.small,
    "space": history.space,
    "quant": quant.kernels,
    "commits": history.commits,
    "collections": history.collections,
    "gpu": gpu.transfers,
}
HEADLINE = ("load", "once", "save", "lookup")
REPOSITORY = Path(__file__).parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description=__doc__,
        epilog="sections:\n" + "".join(f"  {name:13}{section.__doc__}\n" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"the default is: {' '.join(HEADLINE)}")
    parser.add_argument("--all", action="store_true", help="run every section")
    parser.add_argument("--publish", action="store_true", help="put the figures in docs/performance.md and the README")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; rewrite those from docs/figures")
    parser.add_argument("--quick", action="store_true", help="a smoke test on little data; its figures mean nothing")
    parser.add_argument("--directory", type=Path, default=BIN.parent, help="on the disk to measure (default: build)")
    parser.add_argument("--output", type=Path, default=BIN.parent / "bench", help="for results (default: build/bench)")
    arguments = parser.parse_intermixed_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; there are: {', '.join(SECTIONS)}")
    if arguments.all and arguments.sections:
        parser.error("give sections or --all, not both")
    if arguments.publish and arguments.quick:
        parser.error("a quick run's figures mean nothing, so they cannot be published")
    if not arguments.directory.is_dir():
        parser.error(f"{arguments.directory} is not a directory")
    return arguments


def run_section(name: str, scale: Scale, parent: Path) -> Run | None:
    """None if it failed, which costs none of the other sections' results."""
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tsrdb-bench-", dir=parent) as directory:
        try:
            # The state that one section leaves malloc in can halve or double a contender's time in the next.
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                part = child.submit(run_alone, SECTIONS[name], Run(scale, Path(directory))).result()
        except Exception:
            traceback.print_exc()
            return None
    machine.sync(parent)
    print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    return part


def describe_software() -> str:
    peers = (f"{name} {version(name)}" for name in ("safetensors", "ztensor", "torch", "gguf", "lmdb", "numpy"))
    return ", ".join([cli("--version").splitlines()[0], f"Python {sys.version.split()[0]}", *peers])


def redraw() -> None:
    pages.write(REPOSITORY, REPOSITORY, pages.kept(REPOSITORY, SECTIONS))


def summarize(run: Run, hardware: str, software: str, failed: list[str], output: Path) -> None:
    lines = [f"{hardware}.", f"{software}.", *run.notes]
    if failed:
        lines.append(f"Sections that failed: {', '.join(failed)}.")
    parts = ["\n".join(lines) + "\n"]
    for use in get_args(Use):
        if figures := [figure for figure in run.figures if figure.use == use]:
            parts.append(f"## {use.capitalize()}\n\n{pages.use_table(figures)}")
    summary = "\n".join([*parts, f"## Targets: medians, with ranges\n\n{report.targets_table(run)}"])
    results = {"hardware": hardware, "software": software, "failed": failed, "notes": run.notes, **report.as_json(run)}

    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "results.md").write_text(f"{summary}\n{report.trials_table(run)}", "utf-8")
    print(summary)
    print(f"{output} has every contender's figures, and docs/performance.md with this run's.", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    if arguments.redraw:
        redraw()
        return 0
    parent, output = arguments.directory.resolve(), arguments.output
    hardware, software = f"{machine.describe(parent)}, {machine.threads()} threads", describe_software()
    if arguments.quick:
        hardware += " (a quick run: these figures mean nothing)"

    run, records, failed = Run(Scale(arguments.quick), parent), {}, []
    for name in SECTIONS if arguments.all else dict.fromkeys(arguments.sections or HEADLINE):
        if not (part := run_section(name, run.scale, parent)):
            failed.append(name)
            continue
        run.absorb(part)
        if part.figures:
            records[name] = pages.Record(hardware, software, part.figures)
            if arguments.publish:  # At once, so that a run that is cut short keeps what it has.
                pages.keep(REPOSITORY, name, records[name])
                redraw()
    pages.write(REPOSITORY, output, records)
    summarize(run, hardware, software, failed, output)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
