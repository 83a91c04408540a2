"""No argument that is a URL is taken for a local path."""

import shutil

import pytest

URLS = [
    "s3://bucket/m",
    "S3://bucket/m",
    "s3:/bucket/m",
    "file:///m",
    "hf://owner/model/m",
    "git+ssh://host/m",
    "arrow_hdfs://host/m",
    "simplecache::s3://bucket/m",
    "zip://m::gs://bucket/m",
]


@pytest.mark.parametrize("url", URLS)
def test_nothing_is_written_under_a_url(cli, store, model, tmp_path, url):
    home = tmp_path / "home"
    home.mkdir()
    for args in (
        ("import", url, model),
        ("put", url, "x", "--dtype", "u8", "--shape", "0"),
        ("cp", store, url),
        ("export", store, url, "--format", "safetensors"),
    ):
        done = cli(*args, status=None, cwd=home)
        assert done.returncode in (1, 2) and f"{url} is a URL" in done.stderr and "./" in done.stderr
        assert "push and pull" in done.stderr
    assert list(home.iterdir()) == []


def test_a_folder_named_like_a_scheme_is_reached_only_by_its_local_name(cli, store, model, new_store, tmp_path):
    shutil.copytree(store, tmp_path / "s3:/b/store")
    shutil.copy(model, tmp_path / "s3:/b/file")
    for args in (
        ("meta", "{}s3://b/store"),
        ("meta", "{}s3://b/file"),
        ("info", "{}s3://b/store"),
        ("diff", store, "{}s3://b/file"),
        ("import", new_store, model, "{}s3://b/file"),
        ("repair", store, "--from", "{}s3://b/store"),
        ("export", store, "{}s3://b/out.safetensors"),
    ):
        refused = cli(*(str(arg).format("") for arg in args), status=None, cwd=tmp_path)
        assert refused.returncode in (1, 2) and "is a URL" in refused.stderr
        cli(*(str(arg).format("./") for arg in args), cwd=tmp_path)


@pytest.mark.parametrize("path", ["run:1", "12:30:/m", "epoch:3/m", "runs/s3:/m", "s3:"])
def test_other_colons_are_ordinary(cli, model, tmp_path, path):
    cli("import", path, model, cwd=tmp_path)
    assert (tmp_path / path / "HEAD").exists()
