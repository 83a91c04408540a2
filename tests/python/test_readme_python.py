"""The README and the guides, followed from top to bottom as a reader would."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.numpy

import tsrdb

BLOCK = re.compile(r"(<!-- not run -->\n)?^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def as_script(page):
    """Shell blocks run in one shell. A Python block runs alone, or is saved if its paragraph says "Save this as"."""
    commands = []
    for block in BLOCK.finditer(page):
        skipped, language, code = block.groups()
        saved = re.match(r"Save this as `(.*?)`", page[: block.start()].rstrip().rpartition("\n\n")[2])
        if language == "python":
            code = f"printf %s {shlex.quote(code)} >{saved[1]}" if saved else f"python -c {shlex.quote(code)}"
        if not skipped:
            commands.append(code)
    return "\n".join(commands)


@pytest.fixture
def follow(repository, cli, tmp_path, monkeypatch):
    """Runs a page in a directory of its own, which becomes the current one, and returns what it printed."""
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("PATH", f"{cli.path.parent}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("no_proxy", "127.0.0.1", prepend=",")

    def run(page, after=""):
        with socket.create_server(("127.0.0.1", 0)) as free:
            script = as_script((repository / page).read_text()).replace("8000", str(free.getsockname()[1]))
        with (tmp_path / "output").open("w") as output:
            shell = subprocess.Popen(["bash", "-euc", f"{script}\n{after}"], stdout=output, start_new_session=True)
        try:
            assert shell.wait(timeout=600) == 0
        finally:
            with suppress(ProcessLookupError):  # What the page left in the background.
                os.killpg(shell.pid, signal.SIGKILL)
        return (tmp_path / "output").read_text()

    yield run
    shutil.rmtree(work)


@pytest.mark.model
def test_the_readme_gets_a_real_model_running(follow, cli):
    assert "The capital of France is Paris" in follow("README.md")
    cli("diff", "smol.tsr", "server.tsr", "--exit-code")
    assert tsrdb.load("run.tsr", "step-100")["step"] == 100


@pytest.mark.model
def test_the_serving_guide_swaps_weights_and_rolls_them_back(follow):
    first, swapped, rolled_back = re.findall(r"^answer: .Gravity is.+", follow("docs/guides/serve-a-model.md"), re.M)
    assert first == rolled_back != swapped


def test_the_checkpoint_guide_ends_as_a_run_that_never_crashed(follow, cli):
    output = follow("docs/guides/checkpoint-a-run.md", after="mkdir calm && cd calm && python ../train.py")
    assert re.findall(r"starting after step (\d+)", output) in (["0", "40", "0"], ["0", "50", "0"])
    cli("diff", "run.tsr", "calm/run.tsr", "-c", "step-000000000100", "--exit-code")
    best = tsrdb.load("run.tsr", f"step-{int(re.search(r'the best step is (.*)', output)[1]):012}")["model"]
    exported = safetensors.numpy.load_file("model.safetensors")
    assert exported.keys() == best.keys() and all((exported[name] == best[name]).all() for name in best)


def test_the_fleet_guide_rolls_back_and_restores_its_backup(follow, cli):
    follow(
        "docs/guides/ship-to-a-fleet.md", after="mkdir again && cd again && for n in 1 2; do python ../step.py $n; done"
    )
    for step, copy in (("step-1", "server.tsr"), ("step-2", "step-2.tsrpack")):
        cli("diff", "again/trainer.tsr", copy, "-c", step, "--to", "main", "--exit-code")
