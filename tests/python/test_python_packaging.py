"""The wheel, and the examples in the docs."""

import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import h5py
import pytest
from remote.proxy import Proxy


@pytest.mark.parametrize("page", ["docs/python.md", "docs/training.md", "docs/serving.md", "docs/distributed.md"])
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

    def run(self, *argv, **variables):
        """Returns stdout and stderr together."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(argv, cwd=self.home, env=self.variables | variables, check=False, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def find(self, pattern):
        (path,) = self.home.glob(pattern)
        return path


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    """The wheel is built from a git URL, as `pip install git+...` builds it, so that one build tests both."""
    clean = CleanEnvironment(tmp_path_factory.mktemp("wheel"))
    git = ["git", f"--git-dir={clean.home}/source.git", "-c", "user.name=test", "-c", "user.email=test@invalid"]
    clean.run(*git, "init", "--bare")
    clean.run(*git, f"--work-tree={repository}", "add", "--all")
    clean.run(*git, f"--work-tree={repository}", "commit", "--no-gpg-sign", "--no-verify", "-m", "The working tree")
    unoptimized = "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0"  # Compiles several times faster.
    clean.run(BUILDER, "-m", "pip", "wheel", "--no-deps", unoptimized, f"git+file://{clean.home}/source.git")
    wheel = clean.find("tsrdb-*-cp311-abi3-*.whl")
    clean.run(sys.executable, "-m", "venv", "--without-pip", "env")
    clean.run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile", wheel)
    with h5py.File(clean.home / "a.h5", "w") as file:
        file.create_dataset("w", data=[3, 1, 4], compression="gzip")
    return clean


@pytest.fixture
def package(installed):
    return installed.find("env/lib/*/site-packages/tsrdb")


@pytest.fixture
def over_tls(installed, s3, minio, certificates):
    """The installed wheel's environment, in which the `s3` URL is reached over TLS."""
    with Proxy(minio.port, certificates.right) as proxy:
        client = CleanEnvironment(installed.home)
        client.variables |= {"AWS_ENDPOINT_URL": proxy.url, "AWS_CA_BUNDLE": certificates.right}
        yield client


def test_auditwheel_agrees_with_the_wheels_manylinux_tag(installed):
    wheel = installed.find("*.whl")
    shown = installed.run(sys.executable, "-m", "auditwheel", "show", wheel)
    tag = re.search(r'platform\s+tag:\s+"(manylinux_\w+)"', shown)
    assert tag and tag[1] in wheel.name, shown


def test_a_wheel_says_which_pythons_it_runs_on(package):
    metadata = next(package.parent.glob("tsrdb-*/METADATA")).read_text()
    assert "Requires-Python: >=3.11\n" in metadata
    assert f"Programming Language :: Python :: 3.{sys.version_info.minor}\n" in metadata


def test_a_wheel_has_the_licence_of_each_library_that_it_carries(package):
    (licences,) = package.parent.glob("tsrdb-*/licenses")
    if not shutil.which("dpkg-query"):
        pytest.skip("licences are found through dpkg")
    texts = {file.name: (licences / f"{file.name}.txt").read_text() for file in package.parent.glob("tsrdb.libs/*")}
    assert any(name.startswith("liblmdb") and "OpenLDAP Public License" in text for name, text in texts.items())
    assert "Apache License" in (licences / "Apache-2.0").read_text()  # OpenSSL's notice only refers to it.
    assert not (licences / "MISSING.txt").exists()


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


def test_a_wheel_works_in_a_clean_environment(installed, package):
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

    assert "tsrdb.vllm:register" in next(package.parent.glob("tsrdb-*/entry_points.txt")).read_text()
    assert all((package / name).exists() for name in ("vllm.py", "py.typed", "_core.pyi"))


def test_a_wheel_takes_only_libc_and_zlib_from_the_system(over_tls, package, s3):
    def loaded_by(*argv):
        return set(re.findall(r"calling init: (\S+)", over_tls.run(*argv, LD_DEBUG="libs")))

    command = package / "_bin/tsrdb"
    at_start = loaded_by(command, "--version") | set(
        re.findall(r"=> (\S+)", over_tls.run("ldd", *package.glob("*.so")))
    )
    in_use = loaded_by(command, "import", "h", "a.h5") | loaded_by(command, "push", "h", s3)
    for library in ("tsrdb.libs/libcurl", "tsrdb.libs/libhdf5"):
        assert any(library in path for path in in_use - at_start)
    from_system = {os.path.basename(path) for path in at_start | in_use if not path.startswith(str(package))}
    allowed = re.compile(r"ld-linux|lib(c|m|dl|pthread|rt|resolv|nss_\w+|gcc_s|z)\.so")
    assert "libc.so.6" in from_system and not [name for name in from_system if not allowed.match(name)]


def test_a_wheel_pushes_and_pulls_over_tls(over_tls, s3):
    over_tls.run(
        "python", "-c", f"import numpy, tsrdb; tsrdb.save('a', {{'w': numpy.ones(9)}}); tsrdb.push('a', '{s3}')"
    )
    over_tls.run("tsrdb", "pull", "b", s3)
    over_tls.run("tsrdb", "diff", "a", "b", "--exit-code")


NEIGHBOURS = """
import os, ssl, sys, urllib.request
import h5py, torch

sys.path.append(sys.argv[1])
import tsrdb
assert tsrdb.__file__.startswith(sys.argv[1])

with h5py.File("a.h5") as file:
    tsrdb.import_files("near", "a.h5")
    tsrdb.push("near", sys.argv[2])
    tsrdb.pull("far", sys.argv[2])
    assert torch.equal(tsrdb.load("far", framework="torch")["w"], torch.from_numpy(file["w"][:]))
trust = ssl.create_default_context(cafile=os.environ["AWS_CA_BUNDLE"])
assert urllib.request.urlopen(os.environ["AWS_ENDPOINT_URL"] + "/minio/health/live", context=trust).status == 200
"""


def test_a_wheel_shares_a_process_with_other_copies_of_hdf5_and_openssl(over_tls, package, s3):
    over_tls.run(sys.executable, "-c", NEIGHBOURS, package.parent, s3)


def test_a_wheel_that_cannot_be_repaired_is_kept_and_says_why(repository, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(repository / "lib/python/wheel")
    backend = importlib.import_module("tsrdb_backend")
    plain = tmp_path / "tsrdb-0-cp311-abi3-linux_x86_64.whl"
    (tree := tmp_path / "tree/tsrdb-0.dist-info").mkdir(parents=True)
    (tree / "WHEEL").write_text("Wheel-Version: 1.0\nTag: cp311-abi3-linux_x86_64\n")
    monkeypatch.setattr(backend.scikit_build, "build_wheel", lambda to, *_: backend.pack(tree.parent, to))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert backend.build_wheel(str(tmp_path)) == plain.name
    notice = zipfile.ZipFile(plain).read("tsrdb-0.dist-info/NOT-MANYLINUX.txt").decode()
    assert "patchelf" in notice and notice in capsys.readouterr().err
