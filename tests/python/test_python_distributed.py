"""torch.distributed.checkpoint, with real gloo processes on loopback."""

import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from data_files import damage
from exact_comparison import assert_same
from random_arrays import noise
from rank_processes import run_ranks
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tsrdb
from tsrdb.distributed import StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

PLACEMENTS = {"rows": Shard(0), "columns": Shard(1), "one_row": Shard(0), "bias": Replicate()}


def whole_state(seed):
    shapes = {"rows": (7, 40), "columns": (40, 5), "one_row": (1, 30), "bias": (30,)}
    model = {
        name: torch.from_numpy(noise(shape, 10 * seed + index)) for index, (name, shape) in enumerate(shapes.items())
    }
    model["columns"] = model["columns"].bfloat16()
    return {
        "model": model,
        "groups": [{"lr": 0.1 * seed, "betas": (0.9, seed), "params": [seed, 1]}],
        "pair": (torch.full((2,), seed), np.arange(3) + seed),
        "scalar": torch.tensor(seed),
        "step": seed,
    }


def sharded(state):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = {name: distribute_tensor(tensor, mesh, [PLACEMENTS[name]]) for name, tensor in state["model"].items()}
    return {**state, "model": model}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """ranks(size, work, *args) runs `work` on that many ranks, and returns their exit codes."""
    return lambda *args: run_ranks(tmp_path_factory.mktemp("ranks") / "rendezvous", *args)


def save(store, seed):
    dcp.save(sharded(whole_state(seed)), storage_writer=StorageWriter(store))


def load_and_compare(store, seed):
    state = sharded(whole_state(0))
    dcp.load(state, storage_reader=StorageReader(store))
    state["model"] = {name: tensor.full_tensor() for name, tensor in state["model"].items()}
    assert_same(state, whole_state(seed))


def test_a_save_on_two_ranks_is_one_commit_that_one_pushes_and_that_loads_on_one_and_on_three(store, ranks, tmp_path):
    before = tsrdb.save(store, {"stale": noise(1)})
    assert ranks(2, save, store, 1) == [0, 0]

    snapshot = tsrdb.open(store)
    assert snapshot.generation == before + 1
    assert [name for name in snapshot if "rows" in name or "stale" in name] == ["model.rows@0,0", "model.rows@4,0"]
    assert ranks(1, load_and_compare, store, 1) == [0]
    tsrdb.push(store, f"file://{tmp_path}/remote")
    tsrdb.pull(tmp_path / "elsewhere", f"file://{tmp_path}/remote")
    assert ranks(3, load_and_compare, tmp_path / "elsewhere", 1) == [0, 0, 0]
    assert_same(tsrdb.load(store, framework="torch"), whole_state(1))


def test_a_plain_save_loads_sharded(store, ranks):
    tsrdb.save(store, whole_state(2))
    assert ranks(2, load_and_compare, store, 2) == [0, 0]


class DiesAfterWriting(StorageWriter):
    def write_data(self, plan, planner):
        written = super().write_data(plan, planner)
        if dist.get_rank() == 1:
            os._exit(9)
        return written


def save_while_a_rank_dies(store):
    with pytest.raises((RuntimeError, dcp.CheckpointException)):
        dcp.save(sharded(whole_state(2)), storage_writer=DiesAfterWriting(store))


def test_a_rank_that_dies_leaves_the_old_checkpoint_and_no_debris(store, ranks):
    tsrdb.save(store, whole_state(1))
    files = sorted(store.iterdir())
    assert ranks(2, save_while_a_rank_dies, store) == [0, 9]

    assert_same(tsrdb.load(store, framework="torch"), whole_state(1))
    assert tsrdb.gc(store) > 0 and sorted(store.iterdir()) == files


class RacesWithAnotherWriter(StorageWriter):
    def finish(self, metadata, results):
        tsrdb.save(os.fsdecode(self._path), {}, "other")  # A commit sweeps up whatever no transaction protects.
        super().finish(metadata, results)


def save_in_background(store):
    writer = RacesWithAnotherWriter(store)
    for seed in (1, 2):
        state = sharded(whole_state(seed))
        saving = dcp.async_save(state, storage_writer=writer, checkpoint_id=f"step-{seed}")
        state["model"]["rows"].to_local().zero_()
        saving.result()


def test_async_saves_hold_the_state_as_it_was_despite_other_writers(store, ranks):
    assert ranks(2, save_in_background, store) == [0, 0]
    for seed in (1, 2):
        assert_same(tsrdb.load(store, f"step-{seed}", "torch"), whole_state(seed))


def test_ranks_that_hang_fail_their_test_and_are_killed(tmp_path):
    others = set(multiprocessing.active_children())
    with pytest.raises(AssertionError, match=r"ranks \[0\] were still running"):
        run_ranks(tmp_path / "rendezvous", 1, signal.pause, timeout=0.1)
    assert set(multiprocessing.active_children()) <= others


def load_beside_damage(store):
    mesh = init_device_mesh("cpu", (2,))
    state = {"w": distribute_tensor(torch.zeros(4096, 1024), mesh, [Shard(0)])}
    with pytest.raises(dcp.CheckpointException) as failure:
        dcp.load(state, storage_reader=StorageReader(store))
    assert {rank: type(error) for rank, (error, _) in failure.value.failures.items()} == {1: tsrdb.CorruptionError}
    if dist.get_rank() == 0:
        assert np.array_equal(state["w"].to_local(), noise((4096, 1024))[:2048])


def test_each_rank_verifies_only_its_own_part(store, ranks):
    weight = noise((4096, 1024))
    tsrdb.save(store, {"w": weight})
    damage(store, weight[-1])
    assert ranks(2, load_beside_damage, store) == [0, 0]


@pytest.mark.parametrize("flatten", [True, False])
def test_one_process_needs_no_group(store, flatten):
    dcp.save(whole_state(1), storage_writer=StorageWriter(store), planner=dcp.DefaultSavePlanner(flatten))
    state = whole_state(0)
    dcp.load(state, storage_reader=StorageReader(store), planner=dcp.DefaultLoadPlanner(flatten, flatten))
    assert_same(state, whole_state(1))


def test_a_value_that_would_need_pickle_is_refused(store):
    with pytest.raises(dcp.CheckpointException, match="'hook'"):
        dcp.save({"w": torch.ones(2), "hook": object()}, storage_writer=StorageWriter(store))
    assert tsrdb.collections(store) == []


def test_an_exported_model_has_whole_tensors_and_the_side_files(ranks, store, tmp_path):
    tsrdb.save(store, {}, files={"config.json": b"{}"})
    assert ranks(3, save, store, 1) == [0] * 3
    expected = dict(sorted(whole_state(1)["model"].items()))
    tsrdb.export_file(store, tmp_path / "out", format="directory", strip_prefix="model.")
    assert_same(dict(sorted(load_file(tmp_path / "out/model.safetensors").items())), expected)
    assert (tmp_path / "out/config.json").exists()
    tsrdb.export_file(store, tmp_path / "flat.pt", strip_prefix="model.")
    assert_same(dict(sorted(torch.load(tmp_path / "flat.pt").items())), expected)

    with tsrdb.transaction(store) as txn:
        txn.remove("model.rows@0,0")
    with pytest.raises(ValueError, match=r"shards of tensor 'model\.rows' hold"):
        tsrdb.export_file(store, tmp_path / "part", format="directory", strip_prefix="model.")


def test_ranks_that_opened_different_packs_at_one_path_do_not_load(store, tmp_path):
    plans = []
    for seed in (1, 1, 2):
        tsrdb.save(store, {"w": noise(seed)})
        tsrdb.export_file(store, tmp_path / "m.tsrpack", force=True)
        reader = StorageReader(tmp_path / "m.tsrpack")
        reader.read_metadata()
        plans.append(reader.prepare_local_plan(dcp.LoadPlan([])))
    assert reader.prepare_global_plan(plans[:2]) == plans[:2]
    with pytest.raises(tsrdb.ConflictError):
        reader.prepare_global_plan(plans)
