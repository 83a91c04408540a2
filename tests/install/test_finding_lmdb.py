"""How the build finds an LMDB that has no pkg-config file, and what it says of one with another file format."""

import json
import os
import re
import subprocess

import pytest


def make_lmdb(prefix, version):
    """Stands in for a package that, like conda-forge's, has neither a pkg-config file nor a soname."""
    for folder in ("include", "lib"):
        (prefix / folder).mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    (prefix / "include/lmdb.h").write_text("".join(f"#define MDB_VERSION_{name}\t{value}\n" for name, value in parts))
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", prefix / "lib/liblmdb.so"], input=b"int mdb;", check=True)
    return prefix


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture
def configure(repository, out):
    def run(prefix, *options):
        argv = ["cmake", "-GNinja", "-S", repository, "-B", out, *options]
        done = subprocess.run(
            argv, env={**os.environ, "CMAKE_PREFIX_PATH": str(prefix)}, capture_output=True, text=True
        )
        return done.returncode, " ".join(done.stderr.split())

    return run


@pytest.mark.parametrize("version", ["1.0.0", "0.9.70", "0.9.90"])
def test_another_file_format_is_explained_and_the_advice_works(configure, out, tmp_path, version):
    status, message = configure(make_lmdb(tmp_path / "new", version), "-ULMDB_*")
    assert status == 1
    assert f"new/include/lmdb.h is LMDB {version}" in message
    assert "file format" in message and "LMDB 0.9" in message and "CMAKE_PREFIX_PATH" in message

    old = make_lmdb(tmp_path / "old", "0.9.35")
    assert configure(old) == (0, "")
    commands = json.loads((out / "compile_commands.json").read_text())
    assert f"{old}/include" in next(entry["command"] for entry in commands if entry["file"].endswith("lmdb_file.c"))
    assert re.search(rf"Libs.private:.*-L{re.escape(str(old))}/lib .*-llmdb", (out / "package/tsrdb.pc").read_text())


def test_the_lack_of_any_lmdb_is_explained(configure, tmp_path):
    hide_headers = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    status, message = configure(tmp_path, "-ULMDB_*", *hide_headers, "-B", tmp_path / "out")
    assert status == 1 and "liblmdb-dev" in message and "CMAKE_PREFIX_PATH" in message
