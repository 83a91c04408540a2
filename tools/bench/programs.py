"""Runs the build's programs: the command, and the measurements that are made in C."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

BIN = Path(os.environ.get("TSRDB_BUILD") or Path(__file__).parents[2] / "build").resolve() / "bin"


def command_line(*argv: object, ulimit: str | None = None) -> list[str]:
    limit = ["bash", "-c", f'ulimit {ulimit} && exec "$@"', "bash"] if ulimit else []
    return limit + [str(word) for word in argv]


def execute(argv: Sequence[str], stdin: bytes = b"") -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(argv)} gave {done.returncode}: {done.stderr.decode(errors='replace')}")
    return done.stdout.decode()


def cli(*args: object, stdin: bytes = b"", ulimit: str | None = None) -> str:
    return execute(command_line(BIN / "tsrdb", *args, ulimit=ulimit), stdin)


def native(*args: object, ulimit: str | None = None) -> float:
    """The seconds that a fresh process measures for itself. See native/main.c."""
    return float(execute(command_line(BIN / "tsrdb-bench", *args, ulimit=ulimit)))
