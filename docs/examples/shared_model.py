"""Four worker processes run one language model, and hold its weights once between them.

Usage: python shared_model.py STORE. If there is no such store, the model is imported from the Hugging Face Hub.
"""

import multiprocessing
import os
import sys
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import torch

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


def serve(store: str, together: Barrier, shares: "Queue[int]") -> None:
    torch.set_num_threads(1)
    model = load_pretrained(store)
    with torch.inference_mode():
        model(torch.tensor([[1, 2, 3]]))
    together.wait()
    shares.put(memory_behind(list(model.parameters())))
    together.wait()


def main(store: str) -> None:
    if not os.path.exists(store):
        import_pretrained(store, MODEL, progress=True)
    context = multiprocessing.get_context("fork")  # Each worker opens the store itself, so "spawn" shares just as well.
    together, shares = context.Barrier(WORKERS, timeout=300), context.Queue()
    for _ in range(WORKERS):
        context.Process(target=serve, args=(store, together, shares)).start()
    held = sum(shares.get(timeout=300) for _ in range(WORKERS))
    weights = next(collection.nbytes for collection in tsrdb.collections(store) if collection.name == "main")
    print(f"{WORKERS} workers hold {held / 2**20:.1f} MiB, {held / weights:.3f} times one copy of the weights")


if __name__ == "__main__":
    main(sys.argv[1])
