import os
import subprocess
import sys
from pathlib import Path

import tsrdb


def test_readme_quick_start_runs_and_leaves_a_sound_store(readme_block, cli, tmp_path):
    (tmp_path / "quick_start.py").write_text(readme_block("python"))
    environment = {**os.environ, "PYTHONPATH": str(Path(tsrdb.__file__).parent.parent)}
    subprocess.run([sys.executable, "quick_start.py"], cwd=tmp_path, env=environment, check=True)
    stores = [head.parent for head in tmp_path.rglob("HEAD")]
    assert stores, "the example made no store"
    for store in stores:
        cli("verify", store)
