"""Fixtures for every pytest suite. TSRDB_BUILD names the build under test; the default is build/ in the checkout."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TSRDB_BUILD") or REPOSITORY / "build").resolve()

collect_ignore = ["llama"]  # It needs llama.cpp, so it runs only when named, as by tools/dev llama.


class Command:
    """Runs the tsrdb command. Arguments may be paths or numbers."""

    path = BUILD / "bin" / "tsrdb"

    def __call__(self, *args, status=0, input=b"", **options):
        """Returns the finished process, with stdout as bytes and stderr as text. status=None accepts any status."""
        argv = [str(arg) for arg in (self.path, *args)]
        done = subprocess.run(argv, input=input, capture_output=True, check=False, **{"timeout": 300, **options})
        done.stderr = done.stderr.decode(errors="replace")
        assert status in (None, done.returncode), f"{argv[1:]} gave {done.returncode}, not {status}:\n{done.stderr}"
        return done

    def json(self, *args, **options):
        """The parsed output of the command run with --json."""
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def cli():
    """cli("cat", store, "bias").stdout, cli("rm", store, "absent", status=1).stderr, cli.json("ls", store)"""
    assert Command.path.exists(), f"{Command.path} is not built: run tools/dev test, or set TSRDB_BUILD"
    return Command()


@pytest.fixture(scope="session")
def readme_block():
    """readme_block("c") is the README's first code block in that language."""

    def find(language):
        block = re.search(rf"^```{language}\n(.*?)^```", (REPOSITORY / "README.md").read_text(), re.DOTALL | re.M)
        assert block, f"README.md has no {language} block"
        return block[1]

    return find
