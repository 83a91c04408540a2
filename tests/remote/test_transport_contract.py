"""What every transport does alike, against real servers."""

import json
import random

import pytest
from remote.driver import fails

DATA = random.Random(1).randbytes(1_500_000)


@pytest.fixture(params=["file", "s3"])
def writable(request, connect, tmp_path):
    return connect(request.getfixturevalue("s3") if request.param == "s3" else f"file://{tmp_path}/remote")


@pytest.fixture(params=["file", "s3", "nginx", "python"])
def readable(request, connect, site):
    """Has the objects a/data and a/empty."""
    writer = connect(request.getfixturevalue("s3") if request.param == "s3" else f"file://{site.folder}")
    writer.put("a/data", DATA)
    writer.put("a/empty", b"")
    reader = connect(site.url(request.param)) if request.param in site.ports else writer
    reader.ignores_ranges = request.param == "python"
    return reader


def test_objects_are_read_whole(readable):
    assert readable.get("a/data") == DATA and readable.last.moved == len(DATA)
    assert readable.get("a/data", limit=len(DATA)) == DATA
    assert readable.get("a/empty") == b"" and readable.last.tag
    assert (readable.size("a/data"), readable.size("a/empty")) == (len(DATA), 0)
    with fails("over a limit", "a/data is longer"):
        readable.get("a/data", limit=len(DATA) - 1)
    for read in (readable.get, readable.get_range, readable.size):
        with fails("not found", "a/absent"):
            read("a/absent")


def test_ranges_are_read_as_far_as_the_object_goes(readable):
    size = len(DATA)
    for begin, end in [(0, 1), (5, 700_001), (size - 1, size), (9, -1), (size - 9, size + 9), (size, size + 1)]:
        got = readable.get_range("a/data", begin, end)
        stop = size if end == -1 else min(end, size)
        assert readable.last.from_start == readable.ignores_ranges
        assert got == DATA[0 if readable.ignores_ranges else begin : stop]
        assert readable.last.got_end == stop
        assert readable.ignores_ranges or readable.last.moved == stop - begin
    assert readable.get_range("a/empty", 0, 10) == b"" and readable.last.got_end == 0


def test_a_server_that_ignores_ranges_is_heard_as_far_as_is_useful(connect, site):
    (site.folder / "data").write_bytes(DATA)
    transport = connect(site.url("python"))
    assert transport.get_range("data", 10, 20, useful_end=300_000) == DATA[:300_000]
    assert transport.last.object_size == len(DATA) and transport.last.moved < len(DATA)


def test_the_empty_key_is_the_url_itself(connect, site, s3):
    for root, written in [(s3, s3), (site.url("nginx"), f"file://{site.folder}")]:
        connect(written).put("model.tsrpack", b"pack")
        assert connect(f"{root}/model.tsrpack").get("") == b"pack"
    with fails("not found"):
        connect("s3://models").get("")


def test_a_web_server_is_not_written(connect, site):
    transport = connect(site.url("nginx"))
    for call in (lambda: transport.put("a", b""), lambda: transport.remove("a"), lambda: transport.list("a/")):
        with fails("unsupported", "can only be read"):
            call()


def test_a_web_servers_tag_tells_equal_sizes_apart_within_a_second(connect, site):
    transport, tags = connect(site.url("nginx")), set()
    for text in ("one", "two", "one"):
        (site.folder / "catalog").write_text(text)
        tags.add(transport.tag("catalog"))
    assert len(tags) == 2


def test_objects_are_overwritten_listed_and_removed(writable):
    assert writable.list("objects/") == []
    for key, data in [("objects/a/1", b"old"), ("objects/a/1", DATA), ("objects/b/2", b""), ("objects2/c", b"x")]:
        writable.put(key, data)
        assert writable.last.moved == len(data)
    assert writable.list("objects/") == [("objects/a/1", len(DATA)), ("objects/b/2", 0)]
    writable.remove("objects/a/1")
    writable.remove("objects/a/1")
    assert writable.list("objects/") == [("objects/b/2", 0)]


def test_a_replace_needs_the_state_that_was_read(writable):
    writable.replace("catalog", b"one", "")
    first = writable.tag("catalog")
    writable.replace("catalog", b"two", first)
    for stale in ("", first):
        with fails("conflict"):
            writable.replace("catalog", b"three", stale)
    assert writable.get("catalog") == b"two"
    second = writable.last.tag
    writable.remove("catalog")
    with fails("conflict"):
        writable.replace("catalog", b"three", second)
    with fails("not found"):
        writable.get("catalog")


@pytest.mark.parametrize("prefix", ["lr=2e-5/a b", "a+b&c", "100%/%41", "é/模型", "why?#~*(x)", "a:b@c;d,e"])
def test_an_s3_prefix_is_taken_letter_for_letter(connect, s3, minio, prefix):
    transport = connect(f"{s3}/{prefix}/")
    transport.put("objects/1", b"bytes")
    assert minio.request("GET", f"/{s3.removeprefix('s3://')}/{prefix}/objects/1") == b"bytes"
    assert transport.list("objects/") == [("objects/1", 5)]
    assert transport.get("objects/1") == b"bytes"


def test_an_absent_bucket_is_named(connect, s3):
    transport = connect("s3://absent/prefix")
    for call in (lambda: transport.get("a"), lambda: transport.put("a", DATA), lambda: transport.list("a/")):
        with fails("not found", "s3://absent/prefix/a.*no such bucket"):
            call()


def test_a_remote_may_fill_a_bucket_and_be_read_without_credentials(connect, s3, minio, monkeypatch):
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::public/*"}
    minio.request("PUT", "/public")
    minio.request("PUT", "/public", "policy=", json.dumps({"Version": "2012-10-17", "Statement": [rule]}).encode())
    owner = connect("s3://public")
    owner.put("objects/1", b"bytes")
    assert owner.list("objects/") == [("objects/1", 5)]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert connect("s3://public").get("objects/1") == connect(f"{minio.endpoint}/public").get("objects/1") == b"bytes"
    with fails("refused", "No credentials were found"):
        connect("s3://public").put("objects/2", DATA)
