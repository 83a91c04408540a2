"""Writes the seeds of the distcp fuzzer, and those of the pytorch fuzzer that need a process group, with PyTorch."""

import os
import pickle
import struct
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

HERE = Path(__file__).parent


def main(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    halves = sharded_tensor.ones(ChunkShardingSpec(1, ["rank:0/cpu"] * 2), 2, 3)
    spread = distribute_tensor(
        torch.ones(4, 2), init_device_mesh("cpu", (1, 1)), [_StridedShard(0, split_factor=1), Shard(0)]
    )
    for name, tensor in {"sharded": halves, "dtensor": spread}.items():
        torch.save({"w": tensor}, HERE / "pytorch" / f"{name}-2.pt", _use_new_zipfile_serialization=False)

    torch.serialization.set_crc32_options(False)  # So that mutations get past the checksums.
    dcp.save({"m": {"w": halves}, "l": [{"n": (1, torch.ones(1))}]}, checkpoint_id=folder)
    metadata = dcp.FileSystemReader(folder).read_metadata()
    metadata.storage_meta = None  # It names the folder.
    index = pickle.dumps(metadata)
    (HERE / "distcp").mkdir(exist_ok=True)
    (HERE / "distcp" / "nested").write_bytes(
        struct.pack("<H", len(index)) + index + (folder / "__0_0.distcp").read_bytes()
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
