"""Editing, checkpoints, space and damage."""

import pytest
from invocations import collections, names, put
from payloads import noise
from safetensors_files import write_safetensors
from store_files import damage, files_of, flip_bit, size_of

SIZE = 300_000


def test_rm_removes_all_or_nothing(cli, store):
    assert "absent" in cli("rm", store, "step", "absent", status=1).stderr
    assert len(names(cli, store)) == 4
    cli("rm", store, "step", "nothing", "step")
    assert names(cli, store) == ["layer.bias", "layer.weight"]


def test_mv_renames_but_never_overwrites(cli, store, tensors):
    cli("mv", store, "step", "nothing", status=1)
    cli("mv", store, "step", "epoch")
    assert names(cli, store) == ["epoch", "layer.bias", "layer.weight", "nothing"]
    assert cli("cat", store, "epoch").stdout == tensors["step"][2]


def test_tie_gives_a_second_name(cli, store, tensors):
    cli("tie", store, "layer.weight", "head")
    assert cli("cat", store, "head").stdout == tensors["layer.weight"][2]
    assert cli.json("show", store, "layer.weight")["tied_to"] == ["head"]
    assert "tied_to" not in cli.json("show", store, "step")


@pytest.mark.parametrize(
    "line",
    [
        "put model.tsr t --dtype u8 --shape 0",
        "import model.tsr model.safetensors --prefix new.",
        "rm model.tsr step",
        "mv model.tsr step epoch",
        "tie model.tsr step epoch",
        "meta model.tsr --set a=b",
        "cp model.tsr model.tsr -c other --to main",
    ],
)
def test_a_writer_commits_only_at_the_generation_it_expects(cli, store, line):
    stale = cli.json("collections", store)[0]["generation"]
    current = cli.json("rm", store, "nothing")["generation"]
    put(cli, store, "t", b"x", "-c", "other")
    before = files_of(store)
    for wrong in [0, stale]:
        assert "generation" in cli(*line.split(), "--expect-generation", wrong, status=1, cwd=store.parent).stderr
    assert files_of(store) == before
    result = cli.json(*line.split(), "--expect-generation", current, cwd=store.parent)
    assert cli.json("collections", store)[-1]["generation"] == result["generation"] > current


@pytest.mark.parametrize("line", ["tie step epoch", "meta --set a=b", "meta step --set a=b"])
def test_a_repeated_edit_reorders_nothing_and_tells_the_generation_to_expect(cli, store, line):
    command, *arguments = line.split()
    first = cli.json(command, store, *arguments)["generation"]
    put(cli, store, "t", b"x", "-c", "other")
    assert cli.json(command, store, *arguments, "--expect-generation", first)["generation"] == first
    assert [collection["name"] for collection in cli.json("collections", store)] == ["main", "other"]


def test_an_expectation_that_no_new_store_can_meet_creates_none(cli, new_store):
    put(cli, new_store, "t", b"x", "--expect-generation", 3, status=1)
    assert not new_store.exists()
    put(cli, new_store, "t", b"x", "--expect-generation", 0)


def test_cp_replaces_one_collection_and_shares_its_bytes(cli, store, new_store):
    put(cli, store, "big", noise(SIZE, 1))
    cli("cp", store, new_store, "-c", "absent", status=1)
    assert not new_store.exists()
    put(cli, new_store, "old", b"x")
    cli("cp", store, new_store)
    cli("diff", store, new_store, "--exit-code")
    cli("cp", new_store, new_store, "--to", "twin")
    info = cli.json("info", new_store)
    assert (info["collections"], info["tensors"], info["logical_bytes"]) == (2, 10, 2 * (SIZE + 44))
    assert info["stored_bytes"] == size_of(new_store) < 2 * SIZE
    assert all(row["reclaimable_bytes"] < SIZE < row["stored_bytes"] for row in cli.json("collections", new_store))


@pytest.fixture
def run(cli, new_store):
    """Checkpoints whose order in time is not that of their names."""
    for seed, name in enumerate(["step-9", "best", "step-10", "step-11"]):
        put(cli, new_store, "w", noise(SIZE, seed), "-c", name)
    return new_store


def test_collections_are_listed_oldest_first(cli, run):
    assert collections(cli, run) == ["step-9", "best", "step-10", "step-11"]
    put(cli, run, "extra", b"x", "-c", "best")
    lines = cli("collections", run).stdout.decode().splitlines()
    assert [line.split()[0] for line in lines] == ["NAME", "step-9", "step-10", "step-11", "best"]
    assert "-c picks a collection" in cli("ls", run, status=1).stderr


def test_prune_and_drop_give_space_back(cli, run):
    before, size = files_of(run), size_of(run)
    assert b"step-9" in cli("prune", run, "step-*", "--keep-last", 1, "--dry-run").stdout
    assert files_of(run) == before
    result = cli.json("prune", run, "step-*", "--keep-last", 1)
    assert [finding["collection"] for finding in result["findings"]] == ["step-9", "step-10"]
    assert size - size_of(run) == result["freed_bytes"] >= 2 * SIZE
    cli("drop", run, "-c", "best")
    assert collections(cli, run) == ["step-11"]
    assert size_of(run) < 2 * SIZE


@pytest.mark.parametrize(
    "line", ["quantize --scheme int8-affine --to q", "gc", "drop -c main", "prune m* --keep-last 0"]
)
def test_a_quiet_change_prints_nothing(cli, store, line):
    done = cli(*line.split()[:1], store, *line.split()[1:], "-q")
    assert (done.stdout, done.stderr) == (b"", "")


def test_quiet_keeps_what_was_asked_for(cli, store):
    assert b"would drop" in cli("drop", store, "-c", "main", "-q", "--dry-run").stdout
    assert cli.json("drop", store, "-c", "main", "-q")["findings"][0]["collection"] == "main"


def test_gc_rewrites_a_partly_dead_file_but_not_in_a_dry_run(cli, new_store, tmp_path):
    tensors = {name: ("U8", [SIZE], noise(SIZE, name)) for name in "abc"}
    cli("import", new_store, write_safetensors(tmp_path / "m", tensors))
    cli("rm", new_store, "a")
    before, listed = files_of(new_store), cli.json("collections", new_store)[0]["generation"]
    assert cli.json("gc", new_store, "--dry-run")["freed_bytes"] > SIZE * 0.9
    assert files_of(new_store) == before
    assert b"freed" in cli("gc", new_store).stdout
    assert size_of(new_store) < 2.5 * SIZE
    assert cli.json("collections", new_store)[0]["generation"] == listed
    assert cli("cat", new_store, "c").stdout == tensors["c"][2]


def test_verify_lists_all_damage_in_every_collection(cli, run):
    assert cli.json("verify", run) == {"findings": [], "ok": True}
    damage(run, noise(SIZE, 0))
    damage(run, noise(SIZE, 3))
    result = cli.json("verify", run, status=3)
    found = {(finding["kind"], finding["collection"], finding["tensor"]) for finding in result["findings"]}
    assert found == {("damaged", "step-9", "w"), ("damaged", "step-11", "w")}
    assert len(cli("verify", run, "--finite", status=3).stdout.splitlines()) == 2
    cli("verify", run, "-c", "best")


def test_damaged_bytes_never_leave_the_store(cli, store, new_store, tmp_path):
    put(cli, store, "big", payload := noise(SIZE, 1))
    damage(store, payload)
    assert cli("cat", store, "big", status=3).stdout == b""
    for args in [("show", "big"), ("export", tmp_path / "out.safetensors"), ("cp", new_store)]:
        assert "'big'" in cli(args[0], store, *args[1:], status=3).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.safetensors", "model.tsr"]
    cli("cat", store, "step")
    assert cli("cat", store, "big", "--no-verify").stdout[1:] == payload[1:]


def test_a_damaged_index_still_lets_its_collection_be_listed_and_dropped(cli, store):
    (index,) = store.glob("*.index")
    put(cli, store, "t", b"x", "-c", "sound")
    flip_bit(index, -1)
    cli("ls", store, status=3)
    rows = cli.json("collections", store, status=3)
    assert [(row["name"], row["stored_bytes"]) for row in rows] == [("main", None), ("sound", None)]
    cli("drop", store, "-c", "main")
    cli("verify", store)


@pytest.mark.parametrize("args", [("info",), ("gc",), ("gc", "--dry-run")])
def test_upkeep_names_a_missing_file(cli, store, args):
    (data,) = store.glob("*.data")
    data.unlink()
    assert f"{data.name} is missing" in cli(*args, store, status=3).stderr


def test_a_store_without_head_is_damaged_not_new(cli, store, model):
    (store / "HEAD").unlink()
    for args in [("ls",), ("verify",), ("gc",), ("import", model)]:
        assert "HEAD" in cli(args[0], store, *args[1:], status=3).stderr


def test_newest_skips_damaged_checkpoints(cli, run):
    assert cli("newest", run, "step-*").stdout == b"step-11\n"
    damage(run, noise(SIZE, 3))
    done = cli("newest", run, "step-*")
    assert done.stdout == b"step-10\n"
    assert "step-11" in done.stderr
    cli("newest", run, "step-11", status=3)
    cli("newest", run, "epoch-*", status=1)


@pytest.mark.parametrize("replica", [True, False])
def test_repair_heals_from_a_replica_or_names_what_it_drops(cli, store, new_store, replica):
    put(cli, store, "big", payload := noise(SIZE, 1))
    cli("cp", store, new_store)
    damage(store, payload)
    findings = cli.json("repair", store, *(["--from", new_store] if replica else []))["findings"]
    assert ("healed" if replica else "dropped", "big") in [(finding["kind"], finding["tensor"]) for finding in findings]
    cli("verify", store)
    assert [row["name"] for row in cli.json("diff", new_store, store)] == ([] if replica else ["big"])


@pytest.mark.parametrize("loss", ["payload", "tensor metadata", "collection metadata"])
def test_an_old_checkpoint_that_repair_left_incomplete_displaces_no_whole_one(cli, new_store, loss):
    note = noise(100, 9).hex()
    put(cli, new_store, "w", noise(SIZE, 1), "-c", "step-1")
    cli("meta", new_store, *(["w"] if loss == "tensor metadata" else []), "-c", "step-1", "--set", f"note={note}")
    for step in [2, 3]:
        put(cli, new_store, "w", noise(SIZE, step), "-c", f"step-{step}")
    damage(new_store, noise(SIZE, 1) if loss == "payload" else note.encode())
    cli("repair", new_store)
    assert cli.json("newest", new_store)["name"] == "step-3"
    cli("prune", new_store, "step-*", "--keep-last", 1)
    assert collections(cli, new_store) == ["step-3", "step-1"]
    put(cli, new_store, "w", b"x", "-c", "step-4")
    cli("prune", new_store, "step-*", "--keep-last", 1)
    assert collections(cli, new_store) == ["step-4"]


def test_collections_newest_and_prune_can_go_by_name_or_by_save(cli, new_store):
    for step in (9, 100, 10):
        put(cli, new_store, "w", noise(step, step), "-c", f"step-{step}")
    cli("meta", new_store, "-c", "step-9", "--set", "score=1")
    newest = {order: cli("newest", new_store, "--order", order).stdout for order in ("changed", "saved", "name")}
    assert newest == {"changed": b"step-9\n", "saved": b"step-10\n", "name": b"step-100\n"}
    assert [row["name"] for row in cli.json("collections", new_store, "--order", "name")] == [
        "step-9",
        "step-10",
        "step-100",
    ]
    assert "changed, saved or name" in cli("prune", new_store, "*", "--keep-last", 1, "--order", "age", status=2).stderr
    cli("prune", new_store, "*", "--keep-last", 1, "--order", "name")
    assert collections(cli, new_store) == ["step-100"]


def test_prune_says_why_it_keeps_more_unless_it_may_not_look(cli, new_store):
    for step in (1, 2):
        put(cli, new_store, "w", noise(1000, step), "-c", f"step-{step}")
    damage(new_store, noise(1000, 2))
    assert "'step-2' stays, but does not count" in cli("prune", new_store, "*", "--keep-last", 1).stderr
    assert collections(cli, new_store) == ["step-1", "step-2"]
    cli("prune", new_store, "*", "--keep-last", 1, "--no-verify")
    assert collections(cli, new_store) == ["step-2"]


def test_a_failed_first_write_leaves_no_store(cli, tmp_path):
    put(cli, tmp_path / "runs" / "new.tsr", "w", noise(3_000_000, 1), shape=4_000_000, status=1)
    assert not (tmp_path / "runs").exists()
