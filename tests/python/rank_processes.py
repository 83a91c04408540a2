"""Runs a function on several gloo processes, on loopback."""

import datetime
import os
import time

import torch
import torch.distributed as dist
from child_processes import Process, preload

preload("tsrdb.distributed", "torch.distributed.tensor")


def rank_main(rank, size, rendezvous, work, args):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=size, timeout=timeout)
    work(*args)
    # The group ends with the process. Destroying it can hang torch 2.6, which holds the GIL while it joins its threads.


def run_ranks(rendezvous, size, work, *args, timeout=300):
    """Returns the exit codes. `rendezvous` is a path that does not exist yet. Ranks that hang are killed."""
    processes = [Process(target=rank_main, args=(rank, size, rendezvous, work, args)) for rank in range(size)]
    try:
        for process in processes:
            process.start()
        deadline = time.monotonic() + timeout
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        hung = [rank for rank, process in enumerate(processes) if process.is_alive()]
        assert not hung, f"ranks {hung} were still running after {timeout} s"
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()
    return [process.exitcode for process in processes]
