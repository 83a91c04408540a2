"""Forks children from a server that has imported what they need, and has run nothing.

This process is no place to fork from: earlier tests have started JAX's threads, and torch's.
"""

import multiprocessing

_context = multiprocessing.get_context("forkserver")
_modules = {"pytest", "torch._dynamo"}  # Each child's first optimizer would import the last.

Process = _context.Process


def preload(*modules):
    """Spares each child these imports. Call it while tests are collected, since the server starts only once."""
    _modules.update(modules)
    _context.set_forkserver_preload(sorted(_modules))
