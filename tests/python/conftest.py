"""Points these tests, and the processes that they start, at the package that -DTSRDB_PYTHON=ON builds."""

import os
import subprocess
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

PACKAGES = Path(os.environ.get("TSRDB_BUILD") or Path(__file__).parents[2] / "build").resolve() / "python"
sys.path.insert(0, str(PACKAGES))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGES), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def store(tmp_path):
    """A path where there is no store yet."""
    return tmp_path / "model.tsr"


@pytest.fixture
def python(tmp_path):
    """Runs code in a fresh interpreter, in the test's directory, and returns the finished process."""

    def run(code, *args, status=0):
        argv = [sys.executable, "-c", code, *map(str, args)]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def _driver(build):
    """The simulated driver, or None where torch has a real GPU."""
    import torch
    from simulated_gpu import Driver

    return None if torch.cuda.is_available() else Driver(build / "tests" / "cuda" / "libcuda.so.1")


@pytest.fixture
def gpu(_driver):
    """Makes device="cuda" work, on a real GPU if there is one. Falling back to torch's copies fails the test."""
    from simulated_gpu import simulated_gpus

    with simulated_gpus(_driver) if _driver else nullcontext(), warnings.catch_warnings():
        warnings.filterwarnings("error", "cannot use cuda")
        yield


@pytest.fixture
def simulator(gpu, _driver):
    """The driver behind "cuda", for a test that counts its calls or makes them fail."""
    return _driver or pytest.skip("a real GPU cannot be made to fail, nor be asked what it copied")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
