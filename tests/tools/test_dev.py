"""How tools/dev installs things, with stand-ins for the package manager and the build tools."""

import os
import shutil
import subprocess

import pytest

STAND_INS = {
    "dpkg-query": '[ "$4" = "$MISSING" ] || printf installed',
    "apt-get": 'echo "$*" >>"$APT_LOG"',
    "nvidia-smi": "echo No devices were found; exit 6",
    "sudo": 'exec "$@"',
    "cmake": "echo reached the build; exit 1",
}


@pytest.fixture
def dev(repository, tmp_path):
    """Runs a copy of the script, and returns the process and the calls that apt-get got."""
    script, log = tmp_path / "tools" / "dev", tmp_path / "apt.log"
    script.parent.mkdir()
    shutil.copy(repository / "tools" / "dev", script)
    log.touch()
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(*args, missing=""):
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MISSING": missing, "APT_LOG": str(log)}
        done = subprocess.run([script, *args], env={**os.environ, **variables}, capture_output=True, text=True)
        return done, log.read_text().splitlines()

    return run


def test_apt_is_left_alone_when_nothing_is_missing(dev):
    done, calls = dev("demo")
    assert calls == []
    assert done.returncode == 1
    assert "reached the build" in done.stderr


def test_only_what_is_missing_is_installed(dev):
    _, (update, install) = dev("demo", missing="liblmdb-dev")
    assert update.endswith(" update")
    assert install.endswith(" install -y --no-install-recommends liblmdb-dev")


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """Leaves on the PATH only what the script itself needs. Returns a function that adds a stand-in."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("bash", "env", "dirname", "nproc", "mkdir", "flock", "rm", "cmp", "cp"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("TSRDB_INTERPRETER", raising=False)

    def add(path, body=""):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"#!/bin/sh\n{body}\n")
        (folder / path).chmod(0o755)

    return add


def test_without_micromamba_a_way_to_get_minio_is_given(dev, bare_path):
    done, _ = dev("test", "--all")
    assert done.returncode == 2
    assert "Put it on the PATH" in done.stderr and "build-env/minio -c conda-forge minio-server" in done.stderr


def test_an_older_environment_gains_minio_and_conda_forges_torchvision(dev, bare_path, tmp_path):
    bare_path("micromamba", 'echo "$*" >>"$APT_LOG"')
    bare_path("nginx")
    for file in ("build-env/full/bin/python", "build-env/full/conda-meta/history", "tests/requirements.txt"):
        bare_path(tmp_path / file)
    done, (minio, torch) = dev("test", "--all")
    assert "reached the build" in done.stderr
    assert minio == f"create -y -p {tmp_path}/build-env/minio -c conda-forge minio-server"
    assert torch.startswith("install ") and torch.endswith(" pytorch-cpu torchvision=*=cpu*")


def test_the_gpu_tests_never_pass_for_want_of_a_gpu(dev):
    done, calls = dev("test", "--gpu", missing="liblmdb-dev")
    assert (done.returncode, calls) == (2, [])
    assert "finds no GPU" in done.stderr


@pytest.mark.parametrize("args", [[], ["tset"], ["test", "--al"], ["fuzz", "soon"], ["demo", "a", "b"]])
def test_wrong_usage_is_refused_before_anything_is_installed(dev, args):
    done, calls = dev(*args, missing="liblmdb-dev")
    assert (done.returncode, calls) == (2, [])
    assert done.stderr
