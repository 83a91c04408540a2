"""libcurl and the dozens of libraries behind it are not a cost of every start."""

import numpy as np


def test_libcurl_is_loaded_only_for_a_remote(cli, tmp_path):
    np.save(tmp_path / "a.npy", 1)
    assert "libcurl" not in cli("import", tmp_path / "s", tmp_path / "a.npy", env={"LD_DEBUG": "files"}).stderr
    assert "libcurl" in cli("push", tmp_path / "s", f"file://{tmp_path}/r", env={"LD_DEBUG": "files"}).stderr


def test_an_unusable_libcurl_is_named_and_stops_only_remotes(cli, build, tmp_path):
    (tmp_path / "libcurl.so.4").symlink_to(build / "lib/libtsrdb.so")
    np.save(tmp_path / "a.npy", 1)
    variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    cli("import", tmp_path / "s", tmp_path / "a.npy", env=variables)
    for url in (f"file://{tmp_path}/r", "http://127.0.0.1:0/r"):
        assert "install libcurl 7.80 or later" in cli("pull", tmp_path / "s", url, status=1, env=variables).stderr
