"""The program behind `tools/dev demo`."""

import os
import re
import subprocess

import pytest


@pytest.fixture
def demo(build, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run(*args):
        environment = {**os.environ, "TMPDIR": str(scratch)}
        done = subprocess.run([build / "bin" / "tsrdb-demo", *args], env=environment, capture_output=True, text=True)
        assert list(scratch.iterdir()) == [], "the demo left files behind"
        return done

    return run


def test_eight_readers_hold_one_copy_and_damage_is_caught(demo):
    done = demo()
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^ +\d+( +[\d.]+ MiB){3}$", done.stdout, re.MULTILINE)) == 8
    assert 1 <= float(re.search(r"([\d.]+) times one copy", done.stdout)[1]) <= 1.05
    assert re.search(r"Caught: .*embedding\.weight", done.stdout)
    assert re.findall(r"(\d+) of 61 tensors verify", done.stdout) == ["60", "61"]


def test_demo_takes_a_model_file(demo, tmp_path):
    header = b'{"bias":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}'
    model = tmp_path / "model.safetensors"
    model.write_bytes(len(header).to_bytes(8, "little") + header + b"abc")
    done = demo(model)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Caught: .*bias", done.stdout)


def test_demo_names_a_missing_model(demo, tmp_path):
    done = demo(tmp_path / "absent.safetensors")
    assert done.returncode == 1
    assert "absent.safetensors" in done.stderr
