"""Points these tests, and the processes that they start, at the package that -DTSRDB_PYTHON=ON builds."""

import os
import subprocess
import sys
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
