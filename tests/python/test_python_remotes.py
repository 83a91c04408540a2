"""push, pull, and a CheckpointManager with a remote."""

import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import tsrdb
from tsrdb import _pusher


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/remote"


def state_of(step):
    return {"w": np.random.default_rng(step).random(5000), "step": step}


def remote_steps(url):
    return [int(it.name[5:]) for it in tsrdb.collections(url, order="saved")]


def assert_restores(manager, expected, *step):
    found, state = manager.restore(*step)
    assert found == state["step"] == expected and np.array_equal(state["w"], state_of(expected)["w"])


def test_a_state_goes_there_and_back(tmp_path, url):
    tsrdb.save(tmp_path / "a", {"w": np.arange(50_000), "b": np.ones(2), "step": 3}, "v1", files={"a.txt": b"x"})
    reports = []
    pushed = tsrdb.push(tmp_path / "a", url, "v1", to="main", progress=lambda *counts: reports.append(counts))
    assert (pushed.changed, pushed.tensors, pushed.logical_bytes) == (True, 2, 400_016)
    assert 0 < pushed.transferred_bytes < 400_016 and reports[-1][0] == reports[-1][1] > 0
    assert tsrdb.pull(tmp_path / "b", url).transferred_bytes > 0 and not tsrdb.pull(tmp_path / "b", url).changed
    state = tsrdb.load(tmp_path / "b")
    assert state["step"] == 3 and np.array_equal(state["w"], np.arange(50_000))
    assert bytes(tsrdb.open(tmp_path / "b").files["a.txt"]) == b"x"
    assert tsrdb.pull(tmp_path / "c", url, to="part", glob="b").tensors == 1
    assert list(tsrdb.open(tmp_path / "c", "part")) == ["b"]


def test_listing_and_upkeep_take_a_url(tmp_path, url):
    for step in range(4):
        tsrdb.save(tmp_path / "a", state_of(step))
        tsrdb.push(tmp_path / "a", url, to=f"step-{step}")
    assert tsrdb.prune(url, "step-*", keep_last=3) == ["step-0"]
    tsrdb.drop(url, "step-2")
    assert tsrdb.gc(url) == 0
    assert [(it.name, it.tensors, it.nbytes) for it in tsrdb.collections(url)] == [
        (f"step-{n}", 1, 40_000) for n in (1, 3)
    ]
    tsrdb.verify(url)
    max((tmp_path / "remote").rglob("*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    with pytest.raises(tsrdb.CorruptionError):
        tsrdb.verify(url)


def test_failures_have_their_classes_and_no_credentials(tmp_path, url, monkeypatch):
    monkeypatch.setenv("TSRDB_ATTEMPTS", "1")
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(tsrdb.NotFoundError):
        tsrdb.pull(tmp_path / "a", url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        secret_url = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/m"
        for kind, call in (
            (tsrdb.UnreachableError, lambda: tsrdb.pull(tmp_path / "a", secret_url)),
            (tsrdb.UnreachableError, tsrdb.CheckpointManager(tmp_path / "a", remote=secret_url).restore),
            (ValueError, lambda: tsrdb.push(secret_url, tmp_path / "a")),
            (ValueError, lambda: tsrdb.open(secret_url)),
        ):
            with pytest.raises(kind) as caught:
                call()
            assert "hunter2" not in repr(caught.value)


@pytest.mark.parametrize("is_pack", [True, False])
def test_a_reply_without_end_is_taken_only_as_far_as_its_pack_goes(tmp_path, monkeypatch, is_pack):
    monkeypatch.setenv("no_proxy", "*")
    tsrdb.save(tmp_path / "a", state_of(1))
    tsrdb.export_file(tmp_path / "a", tmp_path / "a.tsrpack")
    sent_all = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + (tmp_path / "a.tsrpack").read_bytes() * is_pack)
                for _ in range(200):
                    self.wfile.write(bytes(2**20))
                sent_all.append(True)

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.serve_forever, 0.01)
        try:
            with nullcontext() if is_pack else pytest.raises(tsrdb.CorruptionError, match="does not start as a pack"):
                tsrdb.pull(tmp_path / "b", f"http://127.0.0.1:{server.server_port}/a.tsrpack")
                assert tsrdb.load(tmp_path / "b")["step"] == 1
        finally:
            server.shutdown()
    assert not sent_all


@pytest.mark.parametrize("call", [tsrdb.pull, lambda _, url: tsrdb.collections(url)])
def test_other_threads_run_during_a_transfer_and_ctrl_c_ends_it(tmp_path, monkeypatch, call):
    monkeypatch.setenv("no_proxy", "*")

    def interrupt(server):
        connection, _ = server.accept()
        os.kill(os.getpid(), signal.SIGINT)
        return connection

    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        accepted = pool.submit(interrupt, silent)
        with pytest.raises(KeyboardInterrupt):
            call(tmp_path / "a", f"http://127.0.0.1:{silent.getsockname()[1]}/m")
        accepted.result().close()
    assert not (tmp_path / "a").exists()


def test_follow_pulls_each_version_until_it_is_stopped(tmp_path, url):
    changes, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(tsrdb.pull, tmp_path / "b", url, follow=changes.put, interval=0.01, stop=stop)
        try:
            for step in range(2):
                tsrdb.save(tmp_path / "a", state_of(step))
                tsrdb.push(tmp_path / "a", url)
                last = changes.get(timeout=60)
                assert tsrdb.load(tmp_path / "b")["step"] == step
        finally:
            stop.set()
        assert follower.result() == last
    assert tsrdb.pull(tmp_path / "c", url, follow=lambda _: False).changed
    with pytest.raises(ZeroDivisionError):
        tsrdb.pull(tmp_path / "d", url, follow=lambda _: 1 / 0)


@pytest.mark.parametrize("background", [False, True])
def test_an_empty_machine_goes_on_from_the_remote_which_keeps_what_a_manager_keeps(tmp_path, url, background):
    def manager_on(machine):
        return tsrdb.CheckpointManager(tmp_path / machine, 2, keep_best=1, metric="loss", remote=url)

    assert manager_on("first").restore() is None
    with manager_on("first") as manager:
        for step, loss in enumerate([5, 1, 4, 3, 2]):
            manager.save(step, state_of(step), metrics={"loss": loss}, pin=step == 0, background=background)
    assert remote_steps(url) == manager.steps() == [0, 1, 3, 4]
    with manager:
        manager.pin(1)
    assert remote_steps(url) == [0, 1, 3, 4]

    with manager_on("second") as manager:
        assert_restores(manager, 4)
        manager.save(5, state_of(5), metrics={"loss": 9}, background=background)
    assert remote_steps(url) == [0, 1, 4, 5]
    assert_restores(manager_on("second"), 1, 1)
    assert_restores(manager_on("second"), 5)
    assert_restores(manager_on("first"), 5)  # Its own store is behind.


def test_the_old_steps_of_a_machine_that_is_behind_displace_no_later_ones(tmp_path, url):
    def run(machine, steps):
        with tsrdb.CheckpointManager(tmp_path / machine, 3, remote=url) as manager:
            manager.restore()
            for step in steps:
                manager.save(step, state_of(step))
                manager.wait()

    run("first", [1, 2, 3])
    run("second", [4, 5, 6])
    with tsrdb.CheckpointManager(tmp_path / "first", 3, remote=url) as manager:
        manager.pin(1)
    assert remote_steps(url) == [1, 4, 5, 6]
    run("first", [7])
    assert remote_steps(url) == [1, 5, 6, 7]


def test_a_slow_push_delays_no_save_and_outlasts_the_pruning_of_its_step(tmp_path, url, monkeypatch):
    entered, released, pushed = threading.Event(), threading.Event(), []

    class SlowRemote:
        def __init__(self, url):
            self._remote = tsrdb._transfer.open_remote(url)

        def push(self, snapshot, *arguments):
            entered.set()
            assert released.wait(60)
            pushed.append((snapshot.info()[0], self._remote.push(snapshot, *arguments)))

    manager = tsrdb.CheckpointManager(tmp_path / "a", keep_last=1, remote=url)
    monkeypatch.setattr(_pusher, "open_remote", SlowRemote)
    manager.save(1, state_of(1))
    assert entered.wait(60)
    for step in (2, 3):
        manager.save(step, state_of(step))
    assert manager.steps() == [3]
    released.set()
    manager.wait()
    assert [int(name[5:]) for name, _ in pushed] == [1, 3] and remote_steps(url) == [3]


def test_a_failed_push_is_told_of_and_made_up_for(tmp_path, url, caplog):
    (tmp_path / "remote").write_text("in the way")
    manager = tsrdb.CheckpointManager(tmp_path / "a", remote=url)
    with caplog.at_level(logging.WARNING, "tsrdb"):
        manager.save(1, state_of(1))
        with pytest.raises((OSError, tsrdb.Error), match="remote"):
            manager.wait()
    assert "could not push" in caplog.text and manager.steps() == [1]
    manager.wait()
    (tmp_path / "remote").unlink()
    manager.save(2, state_of(2))
    manager.wait()
    assert remote_steps(url) == [1, 2]


def test_restore_passes_over_damage_on_either_side(tmp_path, url):
    with tsrdb.CheckpointManager(tmp_path / "a", remote=url) as manager:
        manager.save(1, state_of(1))
        manager.wait()
        before = {*(tmp_path / "remote").rglob("*"), *(tmp_path / "a").iterdir()}
        manager.save(2, state_of(2))

    def damage_step_2(paths):
        max(set(paths) - before, key=lambda path: path.stat().st_size).write_bytes(b"cut")

    damage_step_2((tmp_path / "a").glob("*.data"))
    with pytest.warns(UserWarning, match="skipped"):
        assert_restores(manager, 2)
    damage_step_2((tmp_path / "remote").rglob("*"))
    with pytest.warns(UserWarning, match="skipped"):
        assert_restores(tsrdb.CheckpointManager(tmp_path / "b", remote=url), 1)


def test_a_run_that_ends_at_once_has_pushed_its_steps_and_an_earlier_run_s(tmp_path, url):
    tsrdb.CheckpointManager(tmp_path / "a").save(1, state_of(1))
    script = """if True:
        import sys, numpy, tsrdb
        manager = tsrdb.CheckpointManager(sys.argv[1], remote=sys.argv[2])
        manager.save(2, {"w": numpy.arange(500_000)})
        manager.save(3, {"w": numpy.arange(500_001)}, background=True)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "a", url], check=True)
    assert remote_steps(url) == [1, 2, 3]


def test_a_manager_works_over_s3(tmp_path, s3):
    with tsrdb.CheckpointManager(tmp_path / "a", keep_last=2, remote=s3) as manager:
        assert manager.restore() is None
        for step in range(4):
            manager.save(step, state_of(step), background=True)
    assert remote_steps(s3) == [2, 3]
    assert_restores(tsrdb.CheckpointManager(tmp_path / "b", remote=s3), 3)


def test_a_mistyped_bucket_does_not_start_the_run_afresh(tmp_path, s3):
    assert tsrdb.CheckpointManager(tmp_path / "a", remote=s3).restore() is None
    mistyped = tsrdb.CheckpointManager(tmp_path / "a", remote="s3://absent/run")
    with pytest.raises(tsrdb.NotFoundError, match="no such bucket"):
        mistyped.restore()
    tsrdb.CheckpointManager(tmp_path / "a").save(1, state_of(1))
    with pytest.warns(UserWarning, match="skipped the remote.*no such bucket"):
        assert_restores(mistyped, 1)
