"""push, pull, and the commands that take a remote in place of a store."""

import http.server
import json
import os
import random
import signal
import socket
import subprocess
import threading

import pytest
from invocations import collections, names, on_terminal, put

BRIEF = {**os.environ, "TSRDB_ATTEMPTS": "1", "no_proxy": "*"}
SECRET = "hunter2"


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/remote"


@pytest.fixture
def refusing_server():
    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_collection_goes_there_and_back_and_only_once(cli, store, url, new_store):
    noise = random.Random(1).randbytes(300_000)
    put(cli, store, "noise", noise)
    cli("tie", store, "noise", "twin")
    pushed = cli.json("push", store, url, "--to", "v1")
    pulled = cli.json("pull", new_store, url, "-c", "v1", "--to", "main")
    for report, collection in ((pushed, "v1"), (pulled, "main")):
        assert 300_000 < report.pop("transferred_bytes") < 310_000 and report.pop("generation") > 0
        assert report == {"collection": collection, "changed": True, "tensors": 6, "logical_bytes": 600_044}
    packs = [cli("export", path, "-", "--format", "pack").stdout for path in (store, new_store)]
    assert packs[0] == packs[1]
    for args in (("push", store, url, "--to", "v1"), ("pull", new_store, url, "-c", "v1", "--to", "main")):
        again = cli.json(*args)
        assert not again["changed"] and again["transferred_bytes"] < 10_000
        assert "up to date" in cli(*args).stderr and cli(*args, "-q").stderr == ""


def test_a_pack_can_be_pushed_and_pulled(cli, store, url, tmp_path):
    cli("export", store, tmp_path / "m.tsrpack")
    cli("push", tmp_path / "m.tsrpack", url)
    for number, source in enumerate((url, f"file://{tmp_path}/m.tsrpack")):
        cli("pull", tmp_path / f"whole{number}", source)
        cli("diff", store, tmp_path / f"whole{number}", "--exit-code")
        cli("pull", tmp_path / f"part{number}", source, "--glob", "layer.*")
        assert names(cli, tmp_path / f"part{number}") == ["layer.bias", "layer.weight"]
    assert "read-only" in cli("pull", tmp_path / "m.tsrpack", url, status=1).stderr


def test_a_remote_is_listed_and_kept_as_a_store_is(cli, store, url):
    cli("quantize", store, "--scheme", "int8-affine", "--to", "main")
    for step in (3, 1, 2, 10):
        put(cli, store, "noise", random.Random(step).randbytes(5000))
        cli("push", store, url, "--to", f"step-{step}")
    for extra in ([], ["layer.*"], ["--json"]):
        assert cli("ls", url, "-c", "step-10", *extra).stdout == cli("ls", store, *extra).stdout
    assert [row["name"] for row in cli.json("collections", url, "--order", "name")][-2:] == ["step-3", "step-10"]
    assert cli.json("verify", url) == {"findings": [], "ok": True}
    assert cli.json("prune", url, "step-*", "--keep-last", 1, "--dry-run")["dropped"] == 3
    assert cli.json("prune", url, "step-*", "--keep-last", 3)["dropped"] == 1
    cli("drop", url, "-c", "step-2")
    cli("gc", url)
    assert collections(cli, url) == ["step-1", "step-10"]
    cli("verify", url)


def test_missing_damaged_refused_and_unreachable_differ(cli, store, url, new_store, tmp_path, refusing_server):
    def expect(status, source, *options):
        for args in (("pull", new_store, source), ("verify", source)):
            done = cli(*args, *options, status=status, env=BRIEF)
            assert SECRET not in done.stderr and SECRET.encode() not in done.stdout
        assert not (new_store / "HEAD").exists() or collections(cli, new_store) == []
        return done.stderr

    expect(1, url)
    put(cli, store, "noise", random.Random(1).randbytes(100_000))
    cli("push", store, url, "--to", "step-1")
    assert "did you mean 'step-1'" in expect(1, url, "-c", "step-2")
    expect(4, f"http://me:{SECRET}@{refusing_server}/m?token={SECRET}")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        expect(5, f"http://me:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}/m")
    largest = max((tmp_path / "remote").rglob("*"), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[50_000] ^= 1
    largest.write_bytes(data)
    assert "--resend" in expect(3, url, "-c", "step-1")
    cli("push", store, url, "--to", "step-1", "--resend")
    cli("verify", url)


def test_a_misplaced_url_is_refused_without_its_credentials(cli, store, tmp_path):
    for url in (f"http://me:{SECRET}@127.0.0.1:1/m", f"http://127.0.0.1:1/m?a=@{SECRET}", f"odd://me:?{SECRET}@h/m"):
        for args in (("push", url, store), ("info", url), ("cp", store, url), ("info", store, url), ("pull", url, url)):
            done = cli(*args, status=None)
            assert done.returncode in (1, 2) and "URL" in done.stderr and SECRET not in done.stderr
    assert "tsrdb cp" in cli("push", store, tmp_path / "other", status=2).stderr
    for options in (["--interval", "1"], ["--follow", "--interval", "0"], ["--follow", "--interval", "soon"]):
        assert "--interval" in cli("pull", store, f"file://{tmp_path}", *options, status=2).stderr


def test_follow_waits_for_the_remote_reports_each_version_and_ends_on_a_signal(cli, store, url, new_store):
    argv = [cli.path, "pull", new_store, url, "--follow", "--interval", "0.01", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        try:
            assert b"trying again" in follower.stderr.readline()
            for version in (b"1", b"2"):
                put(cli, store, "version", version)
                cli("push", store, url)
                assert json.loads(follower.stdout.readline())["changed"]
                assert cli("cat", new_store, "version").stdout == version
        finally:
            follower.send_signal(signal.SIGINT)
        assert follower.stdout.read() == b"" and follower.stderr.read().endswith(b"tsrdb: interrupted\n")
    assert follower.returncode == -signal.SIGINT


@pytest.mark.parametrize("command", ["pull", "ls", "verify"])
def test_a_signal_ends_the_wait_for_a_silent_server(cli, new_store, command):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/m"
        argv = [cli.path, command, *([new_store] if command == "pull" else []), url]
        with subprocess.Popen(argv, env=BRIEF) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait() == -signal.SIGINT
    assert not new_store.exists()


def test_a_terminal_gets_a_bar(cli, store, url, new_store):
    for args, label in ((("push", store, url), b"pushing ["), (("pull", new_store, url), b"pulling [")):
        done, shown = on_terminal(cli, *args, stream="stderr")
        assert done.returncode == 0 and label in shown
