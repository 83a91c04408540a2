"""Successive versions of a model in training, kept as plain NumPy files so that a machine trains only once."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M"
LEARNING_RATE = 2e-5
TOKENS_A_STEP = 128

Weights = dict[str, torch.Tensor]
Bits = NDArray[np.int16]
Learner = tuple[torch.nn.Module, Callable[[torch.Tensor], torch.Tensor], list[int]]  # The model, its logits, the text.


def _text() -> str:
    return "\n".join(page.read_text("utf-8") for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md")))


def _smollm() -> Learner:
    import transformers  # It takes seconds, and a quick run does without.

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(_text(), verbose=False).input_ids
    return model, lambda inputs: model(inputs[None], use_cache=False).logits[0], tokens


def _toy() -> Learner:
    model = torch.nn.Sequential(torch.nn.Embedding(256, 1024), torch.nn.Linear(1024, 256))
    return model, model, list(_text().encode())


def _as_bf16(model: torch.nn.Module) -> Bits:
    return torch.cat([each.detach().bfloat16().flatten() for each in model.parameters()]).view(torch.int16).numpy()


def _train(learner: Learner, steps: int, directory: Path) -> None:
    """AdamW on f32 master weights, at a constant rate from the first step. A version is their rounding to bf16."""
    model, logits, tokens = learner
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    before = _as_bf16(model)
    np.save(directory / "0.npy", before)
    for step in range(1, steps + 1):
        batch = torch.tensor(tokens[(step - 1) * TOKENS_A_STEP :][: TOKENS_A_STEP + 1])
        torch.autograd.backward(torch.nn.functional.cross_entropy(logits(batch[:-1]), batch[1:]))
        optimizer.step()
        optimizer.zero_grad()
        after = _as_bf16(model)
        changed = np.flatnonzero(after != before)
        gaps = np.diff(changed, prepend=0)
        np.savez(directory / f"{step}.npz", gaps=gaps.astype(np.min_scalar_type(gaps.max())), values=after[changed])
        before = after
    shapes = {name: np.array(each.shape) for name, each in model.named_parameters()}
    np.savez(directory / "shapes.npz", allow_pickle=False, **shapes)  # Last, since it marks the rest as whole.


class Training:
    """The weights before any step, and after each of `steps`."""

    def __init__(self, cache: Path, steps: int, *, toy: bool) -> None:
        self.steps = steps
        self._directory = cache / f"{'toy' if toy else MODEL.partition('/')[2]}-{steps}-steps"
        if not (self._directory / "shapes.npz").exists():
            print(f"training once, into {self._directory}; ", end="", file=sys.stderr, flush=True)
            self._directory.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            _train(_toy() if toy else _smollm(), steps, self._directory)

    @property
    def size(self) -> int:
        """The bytes of one version."""
        return int(np.load(self._directory / "0.npy", mmap_mode="r").nbytes)

    def busiest_step(self) -> int:
        def changed(step: int) -> int:
            with np.load(self._directory / f"{step}.npz") as changes:
                return len(changes["values"])

        return max(range(1, self.steps + 1), key=changed)

    def versions(self) -> Iterator[Weights]:
        """Each version overwrites the one before it."""
        bits = np.load(self._directory / "0.npy")
        with np.load(self._directory / "shapes.npz") as shapes:
            sizes = [int(shape.prod()) for shape in shapes.values()]
            pieces = torch.split(torch.from_numpy(bits).view(torch.bfloat16), sizes)
            weights = {name: piece.view(*shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
        yield weights
        for step in range(1, self.steps + 1):
            with np.load(self._directory / f"{step}.npz") as changes:
                bits[changes["gaps"].cumsum(dtype=np.int64)] = changes["values"]
            yield weights
