"""The promises of push and pull, through the command: on real servers, over a bad link, killed, and in races."""

import itertools
import random
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from cli.safetensors_files import read_safetensors, write_safetensors
from remote.proxy import Gate, answer, corrupt, corrupt_upload, cut, drop, forward, lose_reply, stall, stall_midway
from remote.servers import free_port, wait_until

MIB = 1 << 20
SMALL, LARGE = 60_000, 7 * MIB  # For each of three tensors. A large model fills several objects.
COMMIT, UPLOAD, DOWNLOAD = "^PUT .*/catalog$", "^PUT .*/objects/", "^GET .*/objects/"
MISSING, DAMAGED, REFUSED, UNREACHABLE = 1, 3, 4, 5  # Exit statuses.


def model(seed, size=SMALL):
    return {f"layer.{i}": ("BF16", [size // 2], random.Random(f"{seed} {i}").randbytes(size)) for i in range(3)}


def after_a_step(tensors, step=1):
    def nudge(data):
        changed = bytearray(data)
        changed[2 * step :: 200] = bytes((byte + 1) % 256 for byte in data[2 * step :: 200])
        return bytes(changed)

    return {name: (dtype, shape, nudge(data)) for name, (dtype, shape, data) in tensors.items()}


class Hosts:
    """Stores, by their names in the test's directory."""

    def __init__(self, cli, folder, stack):
        self.cli, self.folder, self.stack, self.numbers = cli, folder, stack, itertools.count()

    def save(self, store, tensors, collection="main"):
        file = write_safetensors(self.folder / "in.safetensors", tensors)
        self.cli("import", store, file, "--replace", "-c", collection)

    def load(self, store, collection="main"):
        file = self.folder / "out.safetensors"
        file.unlink(missing_ok=True)
        self.cli("export", store, file, "-c", collection)
        return read_safetensors(file)[0]

    def publish(self, url, tensors, collection="main", store="trainer"):
        self.save(store, tensors, collection)
        return self.cli.json("push", store, url, "-c", collection)["transferred_bytes"]

    def fetch(self, url, collection="main"):
        """What a new host gets."""
        store = f"new-{next(self.numbers)}"
        self.cli("pull", store, url, "-c", collection)
        return self.load(store, collection)

    def start(self, *args):
        process = subprocess.Popen([self.cli.path, *args], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


def finish(process, status=0):
    message = process.communicate(timeout=120)[1]
    assert process.returncode == status, message


def same(found, expected):
    """Keeps pytest from printing megabytes."""
    return found == expected


@pytest.fixture
def hosts(cli, tmp_path, stack, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield Hosts(cli, tmp_path, stack)
    stack.close()
    shutil.rmtree(tmp_path)


# ---- On real servers


@pytest.mark.parametrize("server", ["s3", "nginx", "python"])
def test_versions_arrive_exactly_and_a_step_moves_little(cli, hosts, site, request, server):
    source = request.getfixturevalue("s3") if server == "s3" else f"file://{site.folder}"
    url = source if server == "s3" else site.url(server)
    first = model(1, 3 * MIB)
    second = after_a_step(first)
    hosts.publish(source, first)
    cli("pull", "server", url)
    assert same(hosts.load("server"), first)
    assert hosts.publish(source, second) < MIB
    assert cli.json("pull", "server", url)["transferred_bytes"] < MIB
    assert same(hosts.load("server"), second) and same(hosts.fetch(url), second)
    cli("pull", "part", url, "--glob", "*.1")
    assert same(hosts.load("part"), {"layer.1": second["layer.1"]})
    assert [header["name"] for header in cli.json("ls", url)] == list(second)
    cli("verify", url)


@pytest.mark.parametrize("server", ["s3", "nginx", "python"])
def test_a_pack_is_pulled_from_its_url(cli, hosts, site, minio, s3, server):
    hosts.save("trainer", model(1))
    pack = site.folder / "model.tsrpack"
    cli("export", "trainer", pack)
    whole = pack.read_bytes()
    url = f"{s3}/{pack.name}" if server == "s3" else f"{site.url(server)}/{pack.name}?signature=abc"
    for content in (whole[:-100], whole[: SMALL + 1] + b"?!" + whole[SMALL + 3 :], whole):
        pack.write_bytes(content)
        minio.request("PUT", f"/{s3.removeprefix('s3://')}/{pack.name}", body=content)
        cli("pull", "server", url, status=0 if content is whole else DAMAGED)
    assert same(hosts.load("server"), model(1))


def test_transferred_bytes_are_those_on_the_wire(cli, hosts, s3, proxy):
    received = []

    def weigh(request):
        status, headers, body = request.fetch()
        received.append(len(body) if status < 300 and "list-type" not in request.path else 0)
        request.reply(status, headers, body)

    proxy.on("", weigh)
    assert hosts.publish(s3, model(1)) == sum(seen.size for seen in proxy.seen) + sum(received)
    received.clear()
    assert cli.json("pull", "server", s3)["transferred_bytes"] == sum(received)


# ---- Over a bad link


@pytest.mark.parametrize("fault", [drop, cut, lose_reply, corrupt_upload, answer(500), answer(503)])
def test_push_pull_and_prune_outlive_a_fault_at_every_other_request(cli, hosts, s3, proxy, monkeypatch, fault):
    monkeypatch.setenv("TSRDB_CONNECTIONS", "1")
    turns = itertools.cycle([fault, forward])
    proxy.on("", lambda request: next(turns)(request))
    hosts.publish(s3, model(1), "step-1")
    hosts.publish(s3, after_a_step(model(1)), "step-2")
    cli("prune", s3, "step-*", "--keep-last", 1)
    assert same(hosts.fetch(s3, "step-2"), after_a_step(model(1)))
    assert [collection["name"] for collection in cli.json("collections", s3)] == ["step-2"]


def test_a_stalled_transfer_times_out_and_goes_on(hosts, s3, proxy, monkeypatch):
    monkeypatch.setenv("TSRDB_TIMEOUT", "1")
    monkeypatch.setenv("TSRDB_ATTEMPTS", "20")  # A busy machine stalls too.
    rules = [proxy.on(UPLOAD, stall, times=1), proxy.on(DOWNLOAD, stall_midway, times=1, skip=1)]
    hosts.publish(s3, model(1))
    assert same(hosts.fetch(s3), model(1)) and all(rule.hits for rule in rules)


def test_a_reply_corrupted_once_never_reaches_the_store(cli, hosts, s3, proxy):
    hosts.publish(s3, model(1))
    for turn in itertools.count():
        hosts.save("server", model(2))
        rule = proxy.on("^GET", corrupt, times=1, skip=turn)
        status = cli("pull", "server", s3, status=None).returncode
        assert status in (0, DAMAGED) and same(hosts.load("server"), model(2 if status else 1))
        if not rule.hits:
            break
        cli("pull", "server", s3)  # Nothing damaged was kept for the next try.
        shutil.rmtree("server")
    assert turn >= 3


@pytest.mark.parametrize("skip", [0, 1], ids=["first", "second"])
def test_a_push_whose_commit_loses_its_reply_succeeds_once(cli, hosts, s3, proxy, skip):
    hosts.publish(s3, model(1))
    (before,) = cli.json("collections", s3)
    rule = proxy.on(COMMIT, lose_reply, times=1, skip=skip)
    hosts.publish(s3, model(2))
    (after,) = cli.json("collections", s3)
    assert rule.hits and after["generation"] == before["generation"] + 1 and same(hosts.fetch(s3), model(2))


def test_a_push_that_hears_nothing_after_its_commit_says_so(cli, hosts, s3, proxy, monkeypatch):
    monkeypatch.setenv("TSRDB_ATTEMPTS", "2")

    def fall_silent(request):
        proxy.on("", drop)
        lose_reply(request)

    hosts.save("trainer", model(1))
    proxy.on(COMMIT, fall_silent, times=1, skip=1)
    assert "may or may not" in cli("push", "trainer", s3, status=1).stderr
    proxy.rules.clear()
    assert same(hosts.fetch(s3), model(1))


# ---- Killed


def kill_at(hosts, proxy, request_number, *args):
    """Runs the command up to that request, which takes effect. Returns False if it ended sooner."""
    gate = Gate()

    def perform_and_hold(request):
        request.fetch()
        gate.reached.set()
        stall(request)

    proxy.on("", perform_and_hold, times=1, skip=request_number)
    process = hosts.start(*args)
    wait_until(lambda: gate.reached.is_set() or process.poll() is not None, "it gets there, or ends")
    process.kill()
    finish(process, -signal.SIGKILL if gate.reached.is_set() else 0)
    proxy.rules.clear()
    return gate.reached.is_set()


def test_a_push_killed_at_any_request_leaves_one_version_whole(cli, hosts, s3, proxy):
    old = model(1)
    new, outcomes = {**after_a_step(old), "layer.0": model(2)["layer.0"]}, set()
    for number in itertools.count():
        url, store = f"{s3}/{number}", f"trainer-{number}"
        hosts.publish(url, old, store=store)
        hosts.save(store, new)
        if not kill_at(hosts, proxy, number, "push", store, url):
            break
        outcomes.add([old, new].index(hosts.fetch(url)))
        cli("push", store, url)
        assert same(hosts.fetch(url), new)
    assert outcomes == {0, 1}


def test_a_pull_killed_at_any_request_leaves_the_old_version_whole(cli, hosts, s3, proxy):
    old, new = model(1), after_a_step(model(2))
    hosts.publish(s3, model(2))
    hosts.publish(s3, new)
    for number in itertools.count():
        store = f"server-{number}"
        hosts.save(store, old)
        if not kill_at(hosts, proxy, number, "pull", store, s3):
            break
        assert same(hosts.load(store), old)
        cli("pull", store, s3)
        assert same(hosts.load(store), new)
    assert number >= 3


def test_a_prune_killed_at_any_request_spares_what_is_kept(cli, hosts, s3, proxy):
    kept = after_a_step(model(2))
    for step, tensors in enumerate([model(1), model(2), kept]):
        hosts.save("trainer", tensors, f"step-{step}")
    for number in itertools.count(0, 2):
        url = f"{s3}/{number}"
        for step in range(3):
            cli("push", "trainer", url, "-c", f"step-{step}")
        killed = kill_at(hosts, proxy, number, "prune", url, "step-*", "--keep-last", "1")
        cli("verify", url)
        assert same(hosts.fetch(url, "step-2"), kept)
        if not killed:
            break


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_second_try_moves_no_finished_object_again(cli, hosts, s3, proxy, minio, monkeypatch, signal_number):
    monkeypatch.setenv("TSRDB_CONNECTIONS", "1")
    tensors = model(1, LARGE)
    hosts.save("trainer", tensors)
    for verb, store, pattern, skip in [("push", "trainer", UPLOAD, 2), ("pull", "server", DOWNLOAD, 3)]:
        gate = Gate(drop)
        proxy.on(pattern, gate, times=1, skip=skip)
        process = hosts.start(verb, store, s3)
        gate.wait()
        process.send_signal(signal_number)
        finish(process, -signal_number)
        gate.opened.set()
        finished = sum(seen.size for seen in proxy.requests(UPLOAD)[:2])
        assert cli.json(verb, store, s3)["transferred_bytes"] < 3 * LARGE - 0.99 * finished, verb
    repeated = [line for line, count in Counter(seen.line for seen in proxy.requests(UPLOAD)).items() if count > 1]
    assert len(repeated) <= 1 and same(hosts.load("server"), tensors)


# ---- Races


@pytest.mark.parametrize("kind", ["s3", "file"])
def test_racing_pushers_lose_no_update(cli, hosts, s3, tmp_path, kind):
    url, names = s3 if kind == "s3" else f"file://{tmp_path}/remote", [f"rank-{number}" for number in range(8)]
    for name in names:
        hosts.save(name, model(name))
    for process in [hosts.start("push", name, url, "--to", name) for name in names]:
        finish(process)
    assert sorted(collection["name"] for collection in cli.json("collections", url)) == names
    assert all(same(hosts.fetch(url, name), model(name)) for name in names)


@pytest.mark.parametrize("skip", [0, 1], ids=["first", "second"])
def test_a_push_overtaken_at_its_commit_keeps_both_updates(hosts, s3, proxy, skip):
    hosts.save("slow", model(1))
    gate = Gate()
    proxy.on(COMMIT, gate, times=1, skip=skip)
    slow = hosts.start("push", "slow", s3, "--to", "slow")
    gate.wait()
    hosts.publish(s3, model(2), "fast")
    gate.opened.set()
    finish(slow)
    assert same(hosts.fetch(s3, "slow"), model(1)) and same(hosts.fetch(s3, "fast"), model(2))


def test_a_prune_at_any_point_of_a_push_spares_its_objects_and_their_base(cli, hosts, s3, proxy):
    old = model(1)
    new = {**after_a_step(old), "layer.0": old["layer.0"]}
    for number in itertools.count():
        url, store, gate = f"{s3}/{number}", f"trainer-{number}", Gate()
        hosts.publish(url, old, "step-1", store)
        hosts.save(store, new, "step-2")
        proxy.on("", gate, times=1, skip=number)
        push = hosts.start("push", store, url, "-c", "step-2")
        wait_until(lambda: gate.reached.is_set() or push.poll() is not None, "it gets there")  # noqa: B023
        proxy.rules.clear()
        cli("prune", url, "step-1", "--keep-last", 0)
        gate.opened.set()
        finish(push)
        assert same(hosts.fetch(url, "step-2"), new)
        if not gate.reached.is_set():
            break
    assert number >= 4


def test_a_push_at_any_point_of_a_prune_is_spared(cli, hosts, s3, proxy):
    for number in itertools.count():
        url, gate = f"{s3}/{number}", Gate()
        hosts.publish(url, model(1), "step-1")
        proxy.on("", gate, times=1, skip=number)
        prune = hosts.start("prune", url, "step-1", "--keep-last", "0")
        wait_until(lambda: gate.reached.is_set() or prune.poll() is not None, "it gets there")  # noqa: B023
        proxy.rules.clear()
        hosts.publish(url, model(1), "step-2")  # The very bytes that are being deleted.
        gate.opened.set()
        finish(prune)
        assert same(hosts.fetch(url, "step-2"), model(1))
        if not gate.reached.is_set():
            break
    assert number >= 4


@pytest.mark.parametrize("skip", [0, 1], ids=["listing of tensors", "payload"])
def test_a_pull_that_a_prune_overtakes_starts_over(cli, hosts, s3, proxy, minio, skip):
    prefix = s3.partition(f"{minio.bucket}/")[2] + "/objects/"
    hosts.publish(s3, model(1))
    old_objects, gate = set(minio.keys(prefix)), Gate()
    proxy.on(DOWNLOAD, gate, times=1, skip=skip)
    pull = hosts.start("pull", "server", s3)
    gate.wait()
    hosts.publish(s3, model(2))
    hosts.publish(s3, model(3), "step-1")
    cli("prune", s3, "step-*", "--keep-last", 0)
    assert not old_objects & set(minio.keys(prefix))
    gate.opened.set()
    finish(pull)
    assert same(hosts.load("server"), model(2))


def test_a_follower_outlasts_an_outage(cli, hosts, s3, proxy, minio, monkeypatch):
    def has_arrived(tensors):
        return cli("cat", "server", "layer.0", status=None).stdout == tensors["layer.0"][2]

    monkeypatch.setenv("TSRDB_ATTEMPTS", "1")
    hosts.publish(s3, model(1))
    follower = hosts.start("pull", "server", s3, "--follow", "--interval", "0.05")
    wait_until(lambda: has_arrived(model(1)), "the first version is there")
    outage = proxy.on("", answer(503))
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    hosts.publish(s3, model(2))
    wait_until(lambda: outage.hits >= 2, "the follower has failed twice")
    proxy.rules.clear()
    wait_until(lambda: has_arrived(model(2)), "the second version is there")
    assert follower.poll() is None


# ---- Errors


def test_refused_missing_unreachable_and_damaged_are_told_apart(cli, hosts, s3, minio, monkeypatch, tmp_path):
    def failure(url, status, **variables):
        with monkeypatch.context() as patch:
            for name, value in {"TSRDB_ATTEMPTS": "1", **variables}.items():
                patch.setenv(name, value)
            message = cli("pull", "server", url, status=status).stderr
        assert not any(secret in message for secret in (minio.key_id, minio.secret, "hunter2"))
        assert not (tmp_path / "server").exists()
        return message

    hosts.publish(s3, model(1))
    closed = f"127.0.0.1:{free_port()}"
    assert "refused (HTTP 403)" in failure(s3, REFUSED, AWS_SECRET_ACCESS_KEY="hunter2")
    assert "refused" in failure(s3, REFUSED, AWS_SESSION_TOKEN="hunter2")
    assert "cannot connect" in failure(s3, UNREACHABLE, AWS_ENDPOINT_URL=f"http://{closed}")
    assert f"http://{closed}/a" in failure(f"http://me:hunter2@{closed}/a?token=hunter2", UNREACHABLE)
    assert "no such bucket" in failure("s3://absent/a", MISSING)
    assert f"{s3}/absent" in failure(f"{s3}/absent", MISSING)

    prefix = s3.partition(f"{minio.bucket}/")[2] + "/objects/"
    paths = [f"/{minio.bucket}/{prefix}{key}" for key in minio.keys(prefix)]
    for path in paths:
        whole = minio.request("GET", path)
        for content in (whole[:-1], bytes(len(whole)), None):
            minio.request("PUT" if content else "DELETE", path, body=content or b"")
            failure(s3, DAMAGED)
            cli("verify", s3, status=DAMAGED)
        minio.request("PUT", path, body=whole)
    assert len(paths) >= 2 and same(hosts.fetch(s3), model(1))


@pytest.mark.parametrize("command", ["push", "pull", "ls", "collections", "verify", "drop", "prune", "info", "cat"])
def test_no_command_shows_the_secrets_in_a_url(cli, hosts, site, command):
    hosts.publish(f"file://{site.folder}", model(1))
    before = {"push": ["trainer"], "pull": ["server"]}.get(command, [])
    after = {"drop": ["main"], "prune": ["*", "--keep-last", 0], "cat": ["layer.0"]}.get(command, [])
    for path, options in itertools.product(["", "/absent"], [[], ["--json"]]):
        url = site.url("nginx").replace("//", "//me:hunter2@") + f"{path}?token=hunter2"
        done = cli(command, *before, url, *after, *options, status=None)
        assert "hunter2" not in done.stderr and b"hunter2" not in done.stdout
