"""A process that serves from a store while it is updated: `python -m bench.reader STORE LAST_STEP`.

It prints the step and a digest of each version, when it takes it up and again once it has been replaced. The store's
own checks are off, so that they hide nothing.
"""

import sys
from collections.abc import Mapping
from typing import Any

import xxhash
from numpy.typing import NDArray

import tsrdb

PATIENCE = 300  # Seconds.


def digest(arrays: Mapping[str, NDArray[Any]]) -> str:
    hasher = xxhash.xxh3_128()
    for name in sorted(arrays):
        hasher.update(name.encode())
        hasher.update(arrays[name].view("u1").data)
    return hasher.hexdigest()


def serve(store: str, last_step: int) -> None:
    snapshot = tsrdb.open(store, verify=False)
    while True:
        step = snapshot.metadata["step"]
        print(step, digest(snapshot), flush=True)
        if step == last_step:
            return
        if not snapshot.wait(PATIENCE):
            sys.exit(f"no version followed step {step}")
        print(step, digest(snapshot))
        with snapshot:
            snapshot = snapshot.refresh()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
