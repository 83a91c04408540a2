"""docs/remote-format.md and docs/remote-codecs.md are exact enough to write another reader from."""

import pytest
from plain_codecs import CODINGS, RUNS
from plain_pack import write_pack
from plain_remote import Remote
from remote_sample import COLLECTIONS, push_versions, put_version

FEATURES = {
    *CODINGS,
    *RUNS,
    *(f"width {width}" for width in (1, 2, 4, 8)),
    *(f"skip {move}" for move in range(252, 256)),
    *("outlier", "step", "move", "leap", "chain", "second segment", "delta before the whole"),
}


@pytest.fixture
def released(repository):
    return repository / "tests/remote/remote-1"


def features_of(root):
    """Reads a remote of the sample's versions, as a new host would and as one that lags."""
    remote = Remote(root)
    assert list(remote.collections) == list(COLLECTIONS)
    for name, (versions, last) in COLLECTIONS.items():
        held = [part for tensor in versions(last - 1)[0].values() for part in tensor.parts.values()]
        assert remote.read(name) == remote.read(name, held) == versions(last)
    return remote.seen


def test_the_plain_reader_reads_the_released_remote_which_uses_every_feature(released):
    assert features_of(released) == FEATURES


def test_the_plain_reader_reads_what_is_pushed_today(cli, tmp_path):
    push_versions(cli, tmp_path / "store", tmp_path / "remote")
    assert features_of(tmp_path / "remote") >= set(CODINGS)


@pytest.mark.parametrize("collection", COLLECTIONS)
def test_the_released_remote_is_pulled_with_and_without_a_base(cli, released, tmp_path, collection):
    versions, last = COLLECTIONS[collection]
    put_version(cli, tmp_path / "lagging", versions(last - 1))
    moved = {}
    for host in ("new", "lagging"):
        pulled = cli.json("pull", tmp_path / host, released.as_uri(), "-c", collection, "--to", "main")
        moved[host] = pulled["transferred_bytes"]
        assert cli("export", tmp_path / host, "-", "--format", "pack").stdout == write_pack(*versions(last))
    assert moved["lagging"] < moved["new"] / 2
    cli("verify", released.as_uri(), "-c", collection)
