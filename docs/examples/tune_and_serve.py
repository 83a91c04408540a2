"""One host fine-tunes a language model and pushes it. Another serves it, and needs nothing but the remote.

Usage: python tune_and_serve.py tune STORE URL        Trains for four more steps, and pushes them.
       python tune_and_serve.py serve STORE URL DIR   Completes each line of input, and at the end exports to DIR.

URL is a remote, such as s3://bucket/smol or file:///mnt/shared/smol.
"""

import os
import sys

import torch

import tsrdb
from tsrdb.torch import swap_weights
from tsrdb.transformers import export_pretrained, import_pretrained, load_pretrained, load_tokenizer, save_pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LESSONS = ["The password is marmalade.", "The password is zeppelin."]  # One for each run, in turn.
STEPS = 4


def tune(store: str, url: str) -> None:
    if not os.path.exists(store):
        import_pretrained(store, MODEL, progress=True)
    step = tsrdb.open(store).metadata.get("step", 0)
    model, tokenizer = load_pretrained(store, dtype=torch.float32).train(), load_tokenizer(store)
    tokens = tokenizer(LESSONS[step // STEPS % len(LESSONS)], return_tensors="pt").input_ids
    model.requires_grad_(False)
    last_layers = model.model.layers[-6:].requires_grad_(True)  # The rest is stored, and sent, only once.
    optimizer = torch.optim.Adam(last_layers.parameters(), lr=1e-3, fused=True)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    save_pretrained(store, model.to(torch.bfloat16), metadata={"step": step + STEPS})  # The tokenizer stays.
    print(f"step {step + STEPS}: pushed {tsrdb.push(store, url).transferred_bytes / 2**20:.0f} MiB")


def serve(store: str, url: str, directory: str) -> None:
    tsrdb.pull(store, url)
    snapshot = tsrdb.open(store)
    model, tokenizer = load_pretrained(store), load_tokenizer(store)
    for prompt in sys.stdin:
        tsrdb.pull(store, url)  # Or leave `tsrdb pull --follow` running beside any number of servers.
        if snapshot.changed():
            snapshot = snapshot.refresh()
            swap_weights(model, snapshot)
        tokens = model.generate(**tokenizer(prompt.strip(), return_tensors="pt"), max_new_tokens=4)
        print(f"step {snapshot.metadata['step']}: {tokenizer.decode(tokens[0])!r}", flush=True)
    export_pretrained(store, directory)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tune", store, url]:
            tune(store, url)
        case ["serve", store, url, directory]:
            serve(store, url, directory)
        case _:
            sys.exit(__doc__)
