"""Runs training in a child process, so that it can really be killed. A fork spares the child the imports."""

import multiprocessing
import os
import signal

import torch
import torch._dynamo  # Or each child's first optimizer would import it.


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def child_main(work, args):
    torch.set_num_threads(1)
    work(*args)


def run(work, *args, killed=False):
    process = multiprocessing.get_context("fork").Process(target=child_main, args=(work, args), daemon=True)
    process.start()
    process.join(300)
    assert process.exitcode == (-signal.SIGKILL if killed else 0)
