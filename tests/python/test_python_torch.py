"""Torch tensors: writing in place, ties, dtypes, workers and exact resume."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from data_files import mapped_file
from exact_comparison import assert_same
from random_arrays import noise
from torch import nn

import tsrdb

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|experimental)")


@pytest.mark.parametrize("size", [3, 1 << 20])
def test_a_write_in_place_reaches_no_other_tensor_and_not_the_store(store, size):
    tsrdb.save(store, {"exp_avg": torch.zeros(size), "exp_avg_sq": torch.zeros(size)})
    state, other_load = tsrdb.load(store, framework="torch"), tsrdb.load(store, framework="torch")
    snapshot = tsrdb.open(store, framework="torch")
    earlier = snapshot["exp_avg"]

    state["exp_avg"].add_(1)
    snapshot["exp_avg"].add_(2)
    snapshot.view("exp_avg")[1:].torch().add_(3)

    assert state["exp_avg"].eq(1).all()
    for untouched in (state["exp_avg_sq"], earlier, *other_load.values(), *snapshot.values()):
        assert not untouched.any()
    tsrdb.verify(store)


def test_tensors_are_borrowed_and_outlive_their_snapshot(store):
    weight = torch.from_numpy(noise((512, 512)))
    tsrdb.save(store, {"weight": weight})
    with tsrdb.open(store, framework="torch") as snapshot:
        tensor = snapshot["weight"]
    del snapshot
    assert mapped_file(tensor.data_ptr()).startswith(str(store))
    tsrdb.drop(store, "main")
    assert_same(tensor, weight)


def test_more_equal_tensors_than_a_process_may_have_mappings_stay_apart(store):
    tsrdb.save(store, {str(index): np.zeros(4, np.float32) for index in range(70_000)})
    state = tsrdb.load(store, framework="torch")
    assert len({tensor.data_ptr() for tensor in state.values()}) == 70_000


@pytest.mark.parametrize("reader", [tsrdb.load, tsrdb.open])
def test_tied_weights_come_back_tied_and_only_those(store, reader):
    weight = nn.Parameter(torch.ones(8, 8))
    same_memory = {"transposed": weight.T, "row": weight[0], "bits": weight.detach().view(torch.int32)}
    tsrdb.save(store, {"embed": weight, "head": weight.detach(), "equal": weight.clone(), **same_memory})
    state = reader(store, framework="torch")

    state["embed"].zero_()
    assert [name for name in state if not state[name].any()] == ["embed", "head"]


def test_views_flags_and_plain_torch_values_come_back(store):
    base = torch.from_numpy(noise((4, 6)))
    wave = torch.complex(base, base + 1)
    state = {
        "tensors": [base.T, base[1:, ::2], base[0].expand(3, 6), base[2, 3], torch.empty(0, 2), wave.conj()],
        "negated": wave.conj().imag,
        "channels_last": base.reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
        "plain": (torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1")),
    }
    tsrdb.save(store, state)

    assert_same(tsrdb.load(store, framework="torch"), state)
    assert tsrdb.load(store)["plain"] == ((2, 3), "bfloat16", "cuda:1")
    assert_same(tsrdb.load(store)["negated"], -(base.numpy() + 1))


@pytest.mark.parametrize("kept", [0, 4 * 4095])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:], np.s_[:, 63]])
def test_a_tensor_whose_storage_was_freed_is_refused(store, kept, index):
    part = torch.ones(64, 64)[index]
    part.untyped_storage().resize_(kept)
    with pytest.raises(TypeError, match=r"state\['w'\].*freed"):
        tsrdb.save(store, {"w": part})
    with pytest.raises(TypeError, match="freed"):
        tsrdb.CheckpointManager(store).save(1, [part], background=True)
    with pytest.raises(TypeError, match="freed"), tsrdb.transaction(store) as txn:
        txn.put("w", part)


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no fp4")
def test_dtypes_that_numpy_lacks_come_back(store):
    raw = torch.arange(24, dtype=torch.uint8).reshape(3, 8)
    names = ["bits16", "bits1x8", "bits2x4", "bits4x2", "bits8", "complex32", "float4_e2m1fn_x2"]
    tsrdb.save(store, {name: raw.view(getattr(torch, name)) for name in names})

    assert tsrdb.open(store).view("float4_e2m1fn_x2").shape == (3, 16)
    for name, tensor in tsrdb.load(store, framework="torch").items():
        assert tensor.dtype == getattr(torch, name) and torch.equal(tensor.view(torch.uint8), raw)


def quantized_tensors():
    values = torch.from_numpy(noise((3, 5)))
    scales, zeros = torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64), torch.tensor([1, 2, 3])
    dtypes = ["qint8", "quint8", "qint32", "quint4x2", "quint2x4"]
    return {
        **{name: torch.quantize_per_tensor(values, 0.3, 1, getattr(torch, name)) for name in dtypes},
        "transposed": torch.quantize_per_tensor(values, 0.1, -3, torch.qint8).T,
        "rows": torch.quantize_per_channel(values, scales, zeros, 0, torch.qint8),
        "columns": torch.quantize_per_channel(values.T.contiguous(), scales, zeros, 1, torch.quint8),
        "one_row": torch.quantize_per_channel(values[:1], scales[:1], zeros[:1], 0, torch.qint8),
        "float_zeros": torch.quantize_per_channel(values, scales.float(), zeros + 0.5, 0, torch.quint8),
    }


@pytest.mark.parametrize("background", [False, True])
def test_quantized_tensors_come_back_with_their_parameters(store, background):
    expected = quantized_tensors()
    manager = tsrdb.CheckpointManager(store)
    manager.save(0, expected, background=background)
    _, state = manager.restore(framework="torch")

    assert state.keys() == expected.keys()
    for name, tensor in state.items():
        assert (tensor.dtype, tensor.qscheme()) == (expected[name].dtype, expected[name].qscheme()), name
        assert torch.equal(tensor.int_repr(), expected[name].int_repr()), name
        assert torch.equal(tensor.dequantize(), expected[name].dequantize()), name
        torch.testing.assert_close(
            tsrdb.open(store, manager.collection(0), "torch").view(name).dequantize(), tensor.dequantize()
        )
    assert state["qint8"].q_scale() == 0.3
    assert state["columns"].q_per_channel_axis() == 1


def test_a_state_dict_keeps_the_versions_that_modules_read(store):
    def model():
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))

    saved, restored = model(), model()
    tsrdb.save(store, saved.state_dict())
    restored.load_state_dict(tsrdb.load(store, framework="torch"))
    assert torch.equal(restored(torch.ones(1, 4)), saved(torch.ones(1, 4)))


def test_device_moves_tensors_and_keeps_ties(store):
    weight = torch.ones(2, 3)
    tsrdb.save(store, {"a": weight, "b": weight})
    state = tsrdb.load(store, framework="torch", device="meta")
    assert state["a"].is_meta and state["a"].shape == (2, 3) and state["a"] is state["b"]
    assert tsrdb.open(store, framework="torch", device=torch.device("meta"))["a"].is_meta


def test_payloads_are_not_held_in_private_memory(store, python):
    """What lets a store be larger than RAM: saving and borrowing work under a limit far below the payload."""
    python(
        "import resource, sys, numpy as np, tsrdb\n"
        "held = int(open('/proc/self/statm').read().split()[5]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (held + (96 << 20),) * 2)\n"
        "tsrdb.set_threads(2)\n"
        "tsrdb.save(sys.argv[1], {'w': np.broadcast_to(np.arange(1 << 16), (512, 1 << 16))})\n"
        "assert tsrdb.load(sys.argv[1])['w'][-1, -1] == 65535",
        store,
    )


def test_torchs_private_pages_reserve_no_memory(store):
    """Without MAP_NORESERVE, the kernel refuses a writable mapping that is larger than RAM and swap."""
    tsrdb.save(store, {"w": torch.ones(1 << 20)})
    tensor = tsrdb.load(store, framework="torch")["w"]
    smaps = Path("/proc/self/smaps").read_text()
    (flags,) = re.findall(rf" rw-p .*{re.escape(mapped_file(tensor.data_ptr()))}\n(?:.*\n)*?VmFlags:(.*)", smaps)
    assert "nr" in flags.split()


class Rows(torch.utils.data.Dataset):
    def __init__(self, snapshot):
        self.snapshot = snapshot

    def __len__(self):
        return len(self.snapshot)

    def __getitem__(self, index):
        return self.snapshot[str(index)].add_(1)


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_a_snapshot_serves_dataloader_workers(store, method, workers):
    rows = torch.from_numpy(noise((8, 16)))
    tsrdb.save(store, list(rows))
    dataset = Rows(tsrdb.open(store, framework="torch"))
    loader = torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=workers, multiprocessing_context=method)
    assert torch.equal(torch.cat(list(loader)), rows + 1)


class Trainer:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Embedding(50, 16), nn.Dropout(0.3), nn.Linear(16, 16), nn.Linear(16, 50))
        self.model[3].weight = self.model[0].weight
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.05)
        self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [4])

    def step(self):
        tokens = torch.randint(50, (32,))
        loss = nn.functional.cross_entropy(self.model(tokens), tokens.roll(1))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return loss.item()

    def state(self):
        parts = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "schedule")}
        return {**parts, "rng": torch.get_rng_state()}

    def restore(self, state):
        torch.set_rng_state(state.pop("rng"))
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


@pytest.mark.parametrize("background", [False, True])
def test_training_resumes_bit_for_bit(store, background):
    trainer = Trainer(seed=0)
    for _ in range(3):
        trainer.step()
    with tsrdb.CheckpointManager(store) as manager:
        manager.save(3, trainer.state(), background=background)
        expected = [trainer.step() for _ in range(3)]

    fresh = Trainer(seed=1)
    step, state = tsrdb.CheckpointManager(store).restore(framework="torch")
    assert step == 3 and state["model"]["0.weight"] is state["model"]["3.weight"]
    fresh.restore(state)
    assert [fresh.step() for _ in range(3)] == expected
