"""Checkpoints that several ranks wrote through PyTorch are imported whole, or refused by name."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from exact_comparison import assert_same
from random_arrays import noise
from rank_processes import run_ranks
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import tsrdb
import tsrdb.torch

pytestmark = pytest.mark.filterwarnings("ignore")

LAYOUTS = {
    "tiles": ((5, 7), torch.float32, [Shard(0), Shard(1)]),
    "twice": ((7, 3), torch.bfloat16, [Shard(0), Shard(0)]),
    "inner": ((3, 5, 3), torch.float64, [Shard(2), Shard(1)]),
    "one_row": ((1, 6), torch.float16, [Shard(0), Shard(0)]),
    "hybrid": ((6, 5), torch.int8, [Replicate(), Shard(1)]),
    "strided": ((8, 3), torch.float32, [_StridedShard(0, split_factor=2), Shard(0)]),
    "replicated": ((4,), torch.float8_e4m3fn, [Replicate(), Replicate()]),
    "scalar": ((), torch.float32, [Replicate(), Replicate()]),
    "empty": ((0, 4), torch.float32, [Shard(1), Replicate()]),
    "wide": ((3, 1_200_001), torch.float32, [Shard(1), Shard(0)]),  # A row is more than is joined at a time.
    "tall": ((2501, 501), torch.float32, [Shard(1), Shard(0)]),
}


def whole_model():
    return {
        name: (torch.from_numpy(np.asarray(noise(shape, seed))) * 50).to(dtype)
        for seed, (name, (shape, dtype, _)) in enumerate(LAYOUTS.items())
    }


def plain_values():
    return {
        "groups": [{"lr": 0.1, "betas": (0.9, 0.99), "params": [0, 1]}, 7, [torch.ones(2)]],
        "state": {0: {"step": torch.tensor(3.0)}, 1: {"step": torch.tensor(4.0)}},
        "pairs": {name: (torch.full((2,), index), name) for index, name in enumerate("ab")},
        "buffer": torch.arange(6).reshape(2, 3).T,
        "none": None,
    }


def chunked():
    tensor = sharded_tensor.empty(ChunkShardingSpec(1, [f"rank:{rank}/cpu" for rank in (2, 0, 1, 2)]), 5, 7)
    for shard in tensor.local_shards():
        start = shard.metadata.shard_offsets[1]
        shard.tensor.copy_(whole_model()["tiles"][:, start : start + shard.tensor.shape[1]])
    return tensor


def write_all(root):
    rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2, 2))

    def save(folder, state, **options):
        (root / folder).mkdir(exist_ok=True)
        torch.save(state, root / folder / f"part{rank}.pt", **options)

    def spread(tensor, placements, mesh=mesh):
        return distribute_tensor(tensor, mesh, placements, src_data_rank=None)

    model = {name: spread(tensor, LAYOUTS[name][2]) for name, tensor in whole_model().items()}
    small = {"w": model["tiles"], "step": 1}
    dcp.save({"model": model, "chunked": chunked(), **plain_values()}, checkpoint_id=root / "dcp")
    dcp.save(small, storage_writer=dcp.FileSystemWriter(root / "dcp_small", single_file_per_rank=False))
    dcp.save(small, checkpoint_id=root / "dcp_alone", use_collectives=False)

    dcp.save({"w": model["tiles"]}, storage_writer=dcp.HuggingFaceStorageWriter(root / "hf", save_distributed=True))

    save("dtensors", {"model": model, **plain_values()})
    save("sharded", {"w": chunked()}, _use_new_zipfile_serialization=False)
    two_ranks = spread(whole_model()["tiles"], [Shard(0)], DeviceMesh("cpu", [1, 3]))
    save("subset", {"w": torch.nn.Parameter(model["tiles"]), "two": two_ranks})
    save("small", small)
    save("later", {"w": model["tiles"] + 1, "step": 1})
    save("own_rng", small | {"rng": torch.tensor([rank])})
    save("partial", {"w": DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])})


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("written")
    assert run_ranks(root / "rendezvous", 4, write_all, root) == [0] * 4
    yield root
    shutil.rmtree(root)


@pytest.fixture
def small(written, tmp_path):
    """A distributed checkpoint that the test may damage."""
    return shutil.copytree(written / "dcp_small", tmp_path / "checkpoint")


def imported(store, files, **options):
    tsrdb.import_files(store, files, replace=True, **options)
    return tsrdb.load(store, framework="torch")


def converted(directory, tmp_path):
    dcp_to_torch_save(directory, tmp_path / "converted.pt")
    return torch.load(tmp_path / "converted.pt", weights_only=False)


def refusal(store, files):
    with pytest.raises(tsrdb.Error) as caught:
        tsrdb.import_files(store, files)
    assert not store.exists() or not tsrdb.collections(store)
    return str(caught.value)


# ---- torch.distributed.checkpoint ----


def test_a_distributed_checkpoint_loads_as_torch_converts_it(store, written, tmp_path):
    found = imported(store, written / "dcp")
    assert_same(found, converted(written / "dcp", tmp_path))
    assert_same({name: found["model"][name] for name in LAYOUTS}, whole_model())
    assert_same(found["chunked"], whole_model()["tiles"])


@pytest.mark.parametrize("flatten", [True, False])
def test_one_ranks_checkpoint_loads_as_it_was_saved(store, tmp_path, flatten):
    model = dict(torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(11))).state_dict())
    for index, state in enumerate([model, {"model": model, "lr": [0.1], "flags": torch.tensor([True, False])}]):
        writer = dcp.FileSystemWriter(tmp_path / str(index), thread_count=3)
        dcp.save(state, storage_writer=writer, planner=dcp.DefaultSavePlanner(flatten), no_dist=True)
        found = imported(store, tmp_path / str(index))
        assert_same(found, state)


def test_options_and_other_files_apply_as_to_any_directory(store, small, caplog):
    torch.save({"other": torch.ones(10_000)}, small / "common.pt")
    assert_same(
        imported(store, small.parent, cast="f16", prefix="x.", glob="w"), {"x.w": whole_model()["tiles"].half()}
    )
    assert any(message.endswith("; left out common.pt") for message in caplog.messages)
    assert imported(store, small / ".metadata")["step"] == 1


def test_a_part_of_a_distributed_checkpoint_is_refused_by_name(store, small, written):
    part = small / "__1_0.distcp"
    assert refusal(store, part) == (
        f"{part}: pytorch: this is one rank's part of a torch.distributed.checkpoint; import its directory"
    )
    assert "use_collectives=False" in refusal(store, written / "dcp_alone")
    whole = part.read_bytes()
    part.write_bytes(whole * 20)
    assert "bytes in the ranks' files, as when a later save over it did not finish" in refusal(store, small)
    part.write_bytes(whole[:-1])
    assert f"{part} at byte 0 is truncated" in refusal(store, small)
    part.unlink()
    assert refusal(store, small).endswith("1 of the ranks' 5 files is missing: __1_0.distcp")
    index = (small / ".metadata").read_bytes()
    (small / ".metadata").write_bytes(b"")
    assert refusal(store, small).endswith("its .metadata is damaged")
    (small / ".metadata").unlink()
    assert "its .metadata is missing" in refusal(store, small)
    for file in small.iterdir():
        file.unlink()
    (small / ".metadata").write_bytes(index)
    assert "5 of the ranks' 5 files are missing" in refusal(store, small)


def test_a_ranks_safetensors_file_is_read_but_not_imported(store, written, tmp_path):
    files = sorted((written / "hf").rglob("shard-*"))
    assert len(files) == 4
    for given in (*files, files):
        assert "one rank's parts of larger tensors" in refusal(store, given)
    assert "one rank's" in refusal(store, files[0].parent)
    with tsrdb.torch.safe_open(files[0], "pt") as file:
        assert_same(file.get_tensor("w"), whole_model()["tiles"][:3, :4])
    assert_same(imported(store, files[3], skip_unsupported=True), {"w": whole_model()["tiles"][3:, 4:]})

    dcp.save({"w": torch.ones(2)}, storage_writer=dcp.HuggingFaceStorageWriter(tmp_path / "one", save_distributed=True))
    assert_same(imported(store, tmp_path / "one"), {"w": torch.ones(2)})


def test_a_damaged_shard_is_found(store, small):
    part = small / "__0_0.distcp"
    part.write_bytes(part.read_bytes().replace(whole_model()["tiles"][0, :4].numpy().tobytes(), bytes(16)))
    assert f"tensor 'w': {part}: member 'archive/data/0'" in refusal(store, small)


def move_last_chunk(metadata, offsets):
    chunk = metadata.state_dict_metadata["w"].chunks[-1]
    place = metadata.storage_data[dcp.metadata.MetadataIndex("w", chunk.offsets)]
    chunk.offsets = torch.Size(offsets)
    metadata.storage_data[dcp.metadata.MetadataIndex("w", offsets)] = place


def set_on_places(**fields):
    return lambda metadata: [vars(place).update(fields) for place in metadata.storage_data.values()]


BAD_INDEXES = {
    "only 29 of its 35 values are here": lambda metadata: metadata.state_dict_metadata["w"].chunks.pop(),
    "overlap": lambda metadata: move_last_chunk(metadata, (2, 4)),
    "lies outside its shape [5, 7]": lambda metadata: move_last_chunk(metadata, (4, 4)),
    "is f32 [3, 4], expected f16 [3, 4]": lambda metadata: setattr(
        metadata.state_dict_metadata["w"].properties, "dtype", torch.float16
    ),
    "no file is given for it": lambda metadata: metadata.storage_data.clear(),
    "its path runs into another item's": lambda metadata: metadata.planner_data.update(step=("w", "x")),
    "leads outside the model's directory": set_on_places(relative_path="../other.distcp"),
    "stream extension": set_on_places(transform_descriptors=["stream.zstd/1"]),
    "holds no archive of torch.save": set_on_places(offset=1, length=9),
}


@pytest.mark.parametrize("message", BAD_INDEXES)
def test_an_index_that_does_not_fit_its_files_is_refused(store, small, message):
    metadata = dcp.FileSystemReader(small).read_metadata()
    BAD_INDEXES[message](metadata)
    (small / ".metadata").write_bytes(pickle.dumps(metadata))
    assert message in refusal(store, small)


def test_joining_takes_far_less_memory_than_the_tensor(cli, store, small):
    """Each box is the same 8 MiB of one file, so the files stay small while the tensor takes 512 MiB."""
    box = torch.from_numpy(noise((2048, 1024)))
    dcp.save({"w": box}, checkpoint_id=small, no_dist=True)
    metadata = dcp.FileSystemReader(small).read_metadata()
    (place,) = metadata.storage_data.values()
    corners = [torch.Size([2048 * (index // 8), 1024 * (index % 8)]) for index in range(64)]
    metadata.storage_data = {dcp.metadata.MetadataIndex("w", corner): place for corner in corners}
    metadata.state_dict_metadata["w"].chunks = [dcp.ChunkStorageMetadata(corner, box.shape) for corner in corners]
    metadata.state_dict_metadata["w"].size = torch.Size([8 * 2048, 8 * 1024])
    (small / ".metadata").write_bytes(pickle.dumps(metadata))
    measure = "import os, sys; print(*os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2][2:3])"
    peak = subprocess.check_output([sys.executable, "-S", "-c", measure, cli.path, "import", store, small])
    assert int(peak) < 128 * 1024
    assert_same(tsrdb.open(store, framework="torch").view("w")[-2048:, 1024:2048].torch(), box)
    shutil.rmtree(store)


# ---- A file from each rank ----


def test_the_ranks_dtensors_are_joined_from_a_directory_or_a_list(store, written):
    for files in (written / "dtensors", sorted((written / "dtensors").iterdir(), reverse=True)):
        assert_same(imported(store, files), {"model": whole_model(), **plain_values()})


def test_sharded_tensors_parameters_and_meshes_of_some_ranks_are_joined(store, written):
    tiles = whole_model()["tiles"]
    assert_same(imported(store, written / "sharded"), {"w": tiles})
    assert_same(imported(store, written / "subset"), {"w": tiles, "two": tiles})


@pytest.mark.parametrize(
    ("folder", "ranks", "values"),
    [("small", [0], 12), ("small", [0, 1, 3], 27), ("sharded", [1], 10), ("sharded", [3], 0)],
)
def test_some_ranks_do_not_pass_for_all(store, written, folder, ranks, values):
    message = refusal(store, [written / folder / f"part{rank}.pt" for rank in ranks])
    assert f"cannot take 'w': it is sharded, and only {values} of its 35 values are here" in message


def test_ranks_that_disagree_are_refused(store, written):
    assert "give the same part of it different values" in refusal(store, [written / "small", written / "later"])
    assert "'w': it is one rank's part of a DTensor, and it is placed as a partial" in refusal(
        store, written / "partial"
    )
    assert "'rng': it is not sharded, yet its values differ" in refusal(store, written / "own_rng")
    for options in ({"skip_unsupported": True}, {"glob": "w"}):
        assert_same(imported(store, written / "own_rng", **options), {"w": whole_model()["tiles"], "step": 1})


@pytest.mark.parametrize("name", ["model_rank{}.pt", "rank_{}_of_2.pt", "zero_pp_rank_{}_mp_rank_00_states.pt"])
def test_ranks_of_plain_tensors_are_not_mistaken_for_copies(store, tmp_path, name):
    os.mkdir(tmp_path / "ranks")
    for rank in range(2):
        torch.save({"w": torch.ones(1000 + 100 * rank)}, tmp_path / "ranks" / name.format(rank))
    assert "is one rank's slice of a model" in refusal(store, tmp_path / "ranks")


def test_data_parallel_copies_give_one_model_unless_any_rank_differs(store, tmp_path):
    os.mkdir(folder := tmp_path / "ranks")
    for rank in range(3):
        torch.save({"w": torch.arange(6.0).reshape(2, 3).T, "rank": rank}, folder / f"model_rank{rank}.pt")
        torch.save({"moment": torch.ones(2)}, folder / f"adam_rank{rank}.pt")
    expected = {"w": torch.arange(6.0).reshape(2, 3).T, "rank": 0, "moment": torch.ones(2)}
    assert_same(imported(store, folder), expected)
    torch.save({"moment": torch.zeros(2)}, folder / "adam_rank2.pt")
    assert "its 'moment' is not that of adam_rank0.pt" in refusal(tmp_path / "other", folder)


def test_the_rank_of_an_adapter_is_not_that_of_a_process(store, tmp_path):
    os.mkdir(folder := tmp_path / "adapters")
    for rank in (1, 64):
        torch.save({"a": torch.ones(rank, 8)}, folder / f"lora_rank{rank}.pt")
    assert_same(imported(store, folder), {"a": torch.ones(64, 8)})
