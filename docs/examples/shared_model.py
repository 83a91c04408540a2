"""Four worker processes run one language model, and hold its weights once between them.

Usage: python shared_model.py STORE. If the store holds no model, one is imported from the Hugging Face Hub.
"""

import multiprocessing
import sys
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

import torch
from torch.multiprocessing.spawn import start_processes

import tsrdb
from tsrdb.transformers import import_pretrained, load_pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKERS = 4


def memory_behind(tensors: list[torch.Tensor]) -> int:
    """This process's share (PSS) of every mapping that holds one of the tensors, or a store's data file."""
    addresses = [tensor.data_ptr() for tensor in tensors]
    total, counted = 0, False
    with open("/proc/self/smaps") as smaps:
        for fields in map(str.split, smaps):
            if not fields[0].endswith(":"):
                start, end = (int(bound, 16) for bound in fields[0].split("-"))
                counted = fields[-1].endswith(".data") or any(start <= address < end for address in addresses)
            elif fields[0] == "Pss:" and counted:
                total += int(fields[1]) * 1024
    return total


def serve(_rank: int, store: str, together: Barrier, shares: "SimpleQueue[int]") -> None:
    torch.set_num_threads(1)
    model = load_pretrained(store)
    with torch.inference_mode():
        model(torch.tensor([[1, 2, 3]]))
    together.wait()
    shares.put(memory_behind(list(model.parameters())))
    together.wait()


def main(store: str) -> None:
    try:
        tsrdb.open(store).close()
    except tsrdb.NotFoundError:  # No store, or the empty one that an interrupted import leaves.
        import_pretrained(store, MODEL, progress=True)
    method = "fork"  # Each worker opens the store itself, so "spawn" shares just as well.
    context = multiprocessing.get_context(method)
    together, shares = context.Barrier(WORKERS), context.SimpleQueue()
    start_processes(serve, (store, together, shares), WORKERS, start_method=method)  # type: ignore[no-untyped-call]
    held = sum(shares.get() for _ in range(WORKERS))
    weights = next(collection.nbytes for collection in tsrdb.collections(store) if collection.name == "main")
    print(f"{WORKERS} workers hold {held / 2**20:.1f} MiB, {held / weights:.3f} times one copy of the weights")


if __name__ == "__main__":
    main(sys.argv[1])
