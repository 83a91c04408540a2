"""The wheel, and the examples in the docs."""

import os
import re
import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/distributed.md"])
def test_the_examples_in_the_docs_run(repository, python, page):
    """A page's blocks run in order, as one program."""
    blocks = re.findall(r"^```python\n(.*?)^```", (repository / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    python("\n".join(blocks))


def test_a_wheel_works_in_a_clean_environment_without_system_libraries(repository, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["PATH"] = f"{tmp_path}/env/bin:{environment['PATH']}"

    def run(*argv):
        done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip")
    unoptimized = "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0"  # Compiles several times faster.
    run(*pip, "wheel", "--no-deps", unoptimized, repository)
    (wheel,) = tmp_path.glob("tsrdb-*-cp311-abi3-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(*pip, "--python", "env/bin/python", "install", "--no-compile", wheel)

    run(
        "python",
        "-c",
        "import ml_dtypes, numpy, tsrdb; tsrdb.save('s', {'w': numpy.ones(1 << 20, ml_dtypes.bfloat16)})",
    )
    assert "bf16" in run("tsrdb", "ls", "s")
    run("tsrdb", "export", "s", "w.npz", "--cast", "f32")
    with subprocess.Popen(["tsrdb", "cat", "s", "w"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as cat:
        cat.stdout.close()
    assert cat.returncode == -signal.SIGPIPE

    (package,) = tmp_path.glob("env/lib/*/site-packages/tsrdb")
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    loaded = re.findall(r"(\S+) => (\S+)", run("ldd", package / "_core.abi3.so", package / "_bin/tsrdb"))
    from_system = {name.split(".")[0] for name, path in loaded if not path.startswith(str(package))}
    assert "libc" in from_system and from_system <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}
