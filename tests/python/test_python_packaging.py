"""The wheel, and the examples in the docs."""

import os
import re
import signal
import subprocess
import sys

import pytest
from remote.proxy import Proxy


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/training.md", "docs/serving.md", "docs/distributed.md"]
)
def test_the_examples_in_the_docs_run(repository, python, page):
    """A page's blocks run in order, as one program."""
    blocks = re.findall(r"^```python\n(.*?)^```", (repository / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    python("\n".join(blocks))


BUILDER = os.environ.get("TSRDB_WHEEL_BUILDER") or sys.executable


class CleanEnvironment:
    """A virtual environment of the tests' own Python, with nothing of the checkout on its path."""

    def __init__(self, home):
        self.home = home
        self.variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        self.variables["PATH"] = f"{home}/env/bin:{self.variables['PATH']}"

    def run(self, *argv):
        done = subprocess.run(argv, cwd=self.home, env=self.variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    clean = CleanEnvironment(tmp_path_factory.mktemp("wheel"))
    unoptimized = "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0"  # Compiles several times faster.
    clean.run(BUILDER, "-m", "pip", "wheel", "--no-deps", unoptimized, repository)
    (wheel,) = clean.home.glob("tsrdb-*-cp311-abi3-*.whl")
    clean.run(sys.executable, "-m", "venv", "--without-pip", "env")
    clean.run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile", wheel)
    return clean


LONG_RUN = """
import sys, numpy, tsrdb

tsrdb.save("counted", {"w": numpy.ones(2)}, metadata={"list": [1, 2], "number": 1})
snapshot = tsrdb.open("counted")

def count_after(rounds):
    for _ in range(rounds):
        tsrdb.set_threads(0)
        view = snapshot.view("w")
        view.quantization, snapshot.changed(), snapshot.metadata, "w" in snapshot, snapshot["w"]
    return [sys.getrefcount(constant) for constant in (None, True, False, NotImplemented)]

before = count_after(100)
after = count_after(20_000)
assert all(abs(a - b) < 1000 for a, b in zip(before, after)), (before, after)
"""


def test_a_wheel_built_by_another_python_keeps_count_of_the_constants(installed):
    """They are immortal from 3.12 on, and under 3.11 are freed when their count runs out."""
    version = ("-c", "import sys; print(sys.version_info[:2])")
    if installed.run(BUILDER, *version) == installed.run("python", *version):
        pytest.skip("TSRDB_WHEEL_BUILDER names no Python of another version; tools/dev test --all looks for one")
    installed.run("python", "-c", LONG_RUN)


def test_a_wheel_works_in_a_clean_environment_without_system_libraries(installed):
    run, home = installed.run, installed.home
    run(
        "python",
        "-c",
        "import ml_dtypes, numpy, tsrdb; tsrdb.save('s', {'w': numpy.ones(1 << 20, ml_dtypes.bfloat16)})",
    )
    assert "bf16" in run("tsrdb", "ls", "s")
    run("tsrdb", "export", "s", "w.npz", "--cast", "f32")
    with subprocess.Popen(["tsrdb", "cat", "s", "w"], cwd=home, env=installed.variables, stdout=subprocess.PIPE) as cat:
        cat.stdout.close()
    assert cat.returncode == -signal.SIGPIPE

    (package,) = home.glob("env/lib/*/site-packages/tsrdb")
    assert "tsrdb.vllm:register" in next(package.parent.glob("tsrdb-*/entry_points.txt")).read_text()
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    loaded = re.findall(r"(\S+) => (\S+)", run("ldd", package / "_core.abi3.so", package / "_bin/tsrdb"))
    from_system = {name.split(".")[0] for name, path in loaded if not path.startswith(str(package))}
    parts_of_libc = {"libc", "libm", "libdl", "libpthread", "librt", "libresolv"}
    assert "libc" in from_system and from_system <= parts_of_libc | {"libgcc_s"}
    assert not parts_of_libc & {re.split("[-.]", file.name)[0] for file in (package / "_libs").iterdir()}


def test_a_wheel_pushes_and_pulls_over_tls(installed, s3, minio, certificates):
    with Proxy(minio.port, certificates.right) as proxy:
        client = CleanEnvironment(installed.home)
        client.variables |= {"AWS_ENDPOINT_URL": proxy.url, "AWS_CA_BUNDLE": certificates.right}
        client.run(
            "python", "-c", f"import numpy, tsrdb; tsrdb.save('a', {{'w': numpy.ones(9)}}); tsrdb.push('a', '{s3}')"
        )
        client.run("tsrdb", "pull", "b", s3)
    client.run("tsrdb", "diff", "a", "b", "--exit-code")
