"""Runs training in a child process, so that it can really be killed."""

import os
import signal

import torch
from child_processes import Process


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def child_main(work, args):
    torch.set_num_threads(1)
    work(*args)


def run(work, *args, killed=False):
    process = Process(target=child_main, args=(work, args), daemon=True)
    process.start()
    process.join(300)
    assert process.exitcode == (-signal.SIGKILL if killed else 0)
