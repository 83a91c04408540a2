"""Every way to and from a CUDA device: on a real one if there is one, and otherwise on the simulated driver."""

import importlib
import warnings
from contextlib import contextmanager
from ctypes import c_uint64
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from data_files import damage, data_bytes
from exact_comparison import assert_same
from simulated_gpu import asks_a_subclass

import tsrdb
import tsrdb.torch
from tsrdb import _cuda, _offers
from tsrdb.distributed import StorageReader, StorageWriter
from tsrdb.transformers import import_pretrained, load_pretrained

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("gpu"),
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
]

BLOCK = 256 << 10


def from_gpu(state):
    """The same state on the CPU, if all its tensors were on a GPU."""
    if isinstance(state, dict):
        return {key: from_gpu(item) for key, item in state.items()}
    if not isinstance(state, torch.Tensor):
        return state
    assert state.is_cuda
    return state.cpu()


def odd_tensors():
    base = torch.randn(70, 1001, device="cuda")
    sizes = (1, 240, 241, BLOCK, BLOCK + 1, BLOCK + 240, 5 << 20)
    state = {f"bytes.{size}": torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda") for size in sizes}
    state |= {"tied.a": base, "tied.b": base, "transposed": base.T, "unaligned": base.flatten()[3:]}
    state |= {"mask": base > 0, "empty": base[:0], "scalar": base[0, 0], "repeated": base[0].expand(3, -1)}
    state |= {"fp8": base.to(torch.float8_e4m3fn), "bf16": base.bfloat16(), "host": torch.ones(3)}
    state["conjugate"] = torch.randn(9, dtype=torch.complex64, device="cuda").conj()
    return dict(sorted(state.items()))


# ---- The ways in and out. Each reader gives the tensor "w" of the collection "main".


def read_distributed(store):
    state = {"w": torch.empty(tsrdb.open(store).view("w").shape, device="cuda")}
    try:
        dcp.load(state, storage_reader=StorageReader(store))
    except dcp.CheckpointException as failure:
        raise failure.failures[0][0] from None
    return state["w"]


def read_into(store):
    state = {"w": torch.empty(tsrdb.open(store).view("w").shape, device="cuda")}
    tsrdb.open(store).load_into(state)
    return state["w"]


def restore(store, step):
    tsrdb.copy(store, store, to=tsrdb.CheckpointManager(store).collection(1))
    return tsrdb.CheckpointManager(store).restore(step, "torch", device="cuda")[1]["w"]


READERS = {
    "load": lambda store: tsrdb.load(store, framework="torch", device="cuda")["w"],
    "open": lambda store: tsrdb.open(store, framework="torch", device=torch.device("cuda", 0))["w"],
    "view": lambda store: tsrdb.open(store).view("w").torch("cuda"),
    "get_tensor": lambda store: tsrdb.safe_open(store, "pt", "cuda:0").get_tensor("w"),
    "get_slice": lambda store: tsrdb.safe_open(store, "pt", "cuda").get_slice("w")[:],
    "load_file": lambda store: tsrdb.torch.load_file(store, 0)["w"],
    "restore": lambda store: restore(store, 1),
    "restore the last": lambda store: restore(store, None),
    "load_into": read_into,
    "distributed": read_distributed,
}


def put(store, state):
    with tsrdb.transaction(store) as txn:
        for name, tensor in state.items():
            txn.put(name, tensor)


def save_in_background(store, state):
    with tsrdb.CheckpointManager(store) as manager:
        manager.save(1, state, background=True)
    tsrdb.copy(store, store, manager.collection(1), to="main")


WRITERS = {
    "save": tsrdb.save,
    "save_file": lambda store, state: tsrdb.torch.save_file(state, store),
    "transaction": put,
    "background": save_in_background,
    "distributed": lambda store, state: dcp.save(state, storage_writer=StorageWriter(store)),
}

each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@pytest.fixture
def weight(store):
    values = torch.randn(300, 500)
    tsrdb.save(store, {"w": values})
    return values


@contextmanager
def copies_by_torch():
    """Lists the shapes of the tensors that torch moves between the host and a GPU."""
    shapes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if asks_a_subclass(func, types):
                return NotImplemented
            result = func(*args, **kwargs or {})
            if func.__name__ in ("to", "cpu", "cuda", "copy_"):
                source = args[1] if func.__name__ == "copy_" else args[0]
                if source.is_cuda != result.is_cuda:
                    shapes.append(tuple(source.shape))
            return result

    with Watch():
        yield shapes


# ---- To a GPU


@each_reader
def test_the_library_does_the_uploading(store, weight, read):
    with copies_by_torch() as copies:
        found = read(store)
    assert copies == []
    assert_same(from_gpu(found), weight)


@each_reader
def test_damage_on_disk_is_named(store, weight, read):
    damage(store, weight[-1])
    with pytest.raises(
        tsrdb.CorruptionError, match="every collection" if read is READERS["restore the last"] else "'w'"
    ):
        read(store)


@each_reader
def test_damage_on_the_bus_is_named(store, weight, simulator, read):
    read(store)
    simulator.library.sim_cuda_flip_bit(c_uint64(BLOCK // 2))
    with pytest.raises(tsrdb.CorruptionError, match="'w'"):
        read(store)


def test_a_whole_state_is_one_upload_of_only_its_torch_tensors(store, simulator):
    layers = {f"layer.{index}": torch.randn(500) for index in range(200)}
    tied, array = torch.randn(BLOCK), np.arange(BLOCK)
    tsrdb.save(store, {"model": layers, "a": tied, "b": tied, "array": array, "step": 3})
    tsrdb.open(store).view("a").torch("cuda")
    launches, sent = simulator.count("launches"), simulator.count("bytes_up")
    state = tsrdb.load(store, framework="torch", device="cuda")
    assert simulator.count("launches") - launches < 10
    assert simulator.count("bytes_up") - sent < 1.1 * (tied.nbytes + 200 * 2000)
    assert state["a"] is state["b"]
    assert_same(from_gpu(state), {"model": layers, "a": tied, "b": tied, "array": array, "step": 3})


def test_a_damaged_array_beside_gpu_tensors_is_named(store):
    tsrdb.save(store, {"w": torch.ones(3), "array": np.arange(999)})
    damage(store, np.arange(999))
    with pytest.raises(tsrdb.CorruptionError, match="'array'"):
        tsrdb.load(store, framework="torch", device="cuda")


def test_an_unverified_load_takes_what_is_there(store, weight):
    damage(store, weight[-1])
    assert (tsrdb.load(store, "main", "torch", False, device="cuda")["w"].cpu() != weight).sum() == 1


@pytest.mark.parametrize("index", [np.s_[::3, 5:400], np.s_[131:263], np.s_[7], np.s_[::-2, -1], np.s_[5:5], (1, 2)])
def test_slices_are_those_of_numpy(store, weight, index):
    expected = torch.tensor(weight.numpy()[index].copy())
    assert_same(from_gpu(tsrdb.open(store).view("w")[index].torch("cuda")), expected)
    assert_same(from_gpu(tsrdb.open(store).view("w")[:][index].torch("cuda")), expected)
    assert_same(from_gpu(tsrdb.safe_open(store, "pt", "cuda").get_slice("w")[index]), expected)


def test_a_safetensors_file_goes_the_same_way(tmp_path):
    state = {"half": torch.randn(300, 500).half(), "none": torch.ones(0), "step": torch.tensor(4)}
    safetensors.torch.save_file(state, file := tmp_path / "model.safetensors")
    with copies_by_torch() as copies, tsrdb.safe_open(file, "pt", "cuda") as opened:
        found = (opened.get_tensors(), opened.get_tensor("half"), opened.get_slice("half")[1:, ::2])
    assert copies == []
    assert_same(tuple(map(from_gpu, found)), (state, state["half"], state["half"][1:, ::2]))


@pytest.mark.parametrize(
    "recipe",
    [{}, {"axis": 0}, {"axis": 1}, {"scheme": "int8-affine"}, {"scheme": "int4-symmetric", "group": 32}],
    ids=str,
)
def test_dequantizing_gives_the_bits_that_the_cpu_gives(store, weight, recipe):
    tsrdb.quantize(store, to="small", **recipe)
    expected = tsrdb.load(store, "small", "torch", dequantize=True)
    assert_same(from_gpu(tsrdb.load(store, "small", "torch", dequantize=True, device="cuda")), expected)
    view = tsrdb.open(store, "small", "torch", device="cuda").view("w")
    assert_same(from_gpu(view[5:9, 3:].dequantize()), expected["w"][5:9, 3:])


def test_int8_crosses_the_link_as_int8(store, weight, simulator):
    tsrdb.quantize(store, to="int8", axis=0)
    view = tsrdb.open(store, "int8", "torch", device="cuda").view("w")
    for read in (view.dequantize, lambda: tsrdb.load(store, "int8", "torch", dequantize=True, device="cuda")):
        read()
        sent = simulator.count("bytes_up")
        read()
        assert weight.numel() < simulator.count("bytes_up") - sent < 1.1 * weight.numel()


def test_dtypes_that_torch_lacks_come_as_on_the_cpu(store):
    tsrdb.save(store, {"blk.0.attn_q.weight": torch.randn(8, 64)})
    tsrdb.quantize(store, to="blocks", scheme="q8_0")
    with pytest.warns(UserWarning, match="no type for these q8_0"):
        on_gpu, on_cpu = (tsrdb.load(store, "blocks", "torch", device=device) for device in ("cuda", "cpu"))
    assert_same(from_gpu(on_gpu), on_cpu)


@pytest.mark.parametrize(
    ("collection", "device_map", "dtype"),
    [("main", "cuda", None), ("main", {"": 0}, torch.bfloat16), ("int8", "cuda:0", None), ("main", "cpu", None)],
    ids=str,
)
def test_a_pretrained_model_is_uploaded_by_the_library(store, tmp_path, monkeypatch, collection, device_map, dtype):
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # Simulated tensors live on one thread.
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, tie_word_embeddings=True)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    import_pretrained(store, tmp_path / "model")
    tsrdb.quantize(store, to="int8", axis=0)
    expected = load_pretrained(store, collection, dtype=dtype)
    with copies_by_torch() as copies, torch.inference_mode(collection == "int8"):
        model = load_pretrained(store, collection, device_map=device_map, dtype=dtype, use_kernels=False)
    assert not {tuple(tensor.shape) for tensor in expected.parameters()} & set(copies)
    assert_same((dict if device_map == "cpu" else from_gpu)(model.state_dict()), dict(expected.state_dict()))
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_an_offered_tensor_that_was_written_to_moves_as_it_is_now(store, weight):
    offered = _offers.offer(tsrdb.load(store, framework="torch")["w"], tsrdb.open(store)._native.find("w"))
    offered[0].zero_()
    assert_same(from_gpu(offered[...].to("cuda"))[:2], torch.stack([torch.zeros(500), weight[1]]))


def test_progress_is_reported_and_can_cancel(store, weight):
    reports = []
    tsrdb.load(store, framework="torch", device="cuda", progress=lambda *counts: reports.append(counts))
    assert reports[-1] == (weight.nbytes, weight.nbytes)
    with pytest.raises(ZeroDivisionError):
        tsrdb.load(store, framework="torch", device="cuda", progress=lambda done, total: 1 / 0)


def test_a_callback_may_use_the_gpu_as_a_signal_handler_would(store, tmp_path, weight):
    state = {"x": torch.ones(BLOCK, device="cuda")}
    found = tsrdb.load(store, framework="torch", device="cuda", progress=lambda *_: tsrdb.save(tmp_path / "b", state))
    assert_same(from_gpu(found["w"]), weight)
    assert tsrdb.load(tmp_path / "b")["x"].all()


# ---- From a GPU


@each_writer
def test_odd_tensors_come_back_as_they_were(store, write):
    state = odd_tensors()
    expected = {name: tensor.cpu() for name, tensor in state.items()}
    with copies_by_torch() as copies:
        write(store, state)
    assert set(copies) <= {(0, 1001)}
    assert_same(tsrdb.load(store, framework="torch"), expected)


def test_odd_tensors_load_with_their_ties(store):
    tsrdb.save(store, state := odd_tensors())
    found = tsrdb.load(store, framework="torch", device="cuda")
    assert_same(from_gpu(found), {name: tensor.cpu() for name, tensor in state.items()})
    assert found["tied.a"] is found["tied.b"]
    assert tsrdb.open(store).compare(state) == []


def test_safetensors_bytes_are_made_from_gpu_tensors():
    state = {"w": torch.randn(3, 5)}
    assert tsrdb.torch.save({"w": state["w"].cuda()}) == safetensors.torch.save(state)


def test_unchanged_tensors_are_not_written_again(store):
    state = {"w": torch.randn(BLOCK, device="cuda")}
    tsrdb.save(store, state, "first")
    size = data_bytes(store)
    tsrdb.save(store, state, "second")
    assert data_bytes(store) == size


def test_background_saves_keep_their_memory_and_pin_it(store, simulator):
    state = {"a": torch.zeros(BLOCK, device="cuda"), "b": torch.zeros(7, 3, device="cuda").T}
    tsrdb.save(store, state)

    def pinned():
        torch.cuda.empty_cache()
        return simulator.count("pinned_bytes")

    with tsrdb.CheckpointManager(store) as manager:
        amounts = [pinned()]
        for step in (1, 2, 3):
            if step == 3:
                state["c"] = torch.zeros(BLOCK, device="cuda")
            for tensor in state.values():
                tensor.fill_(step)
            manager.save(step, state, background=True)
            manager.wait()
            amounts.append(pinned())
        for step in (1, 2, 3):
            assert all((array == step).all() for array in manager.restore(step)[1].values())
    assert [(amount - amounts[0]) // (4 * BLOCK) for amount in (*amounts[1:], pinned())] == [1, 1, 2, 0]


# ---- Order


@contextmanager
def busy_stream(side):
    """Work that is queued in here has not yet run when the next call starts."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.current_stream()):
        torch.cuda._sleep(200_000_000)
        yield
    torch.cuda.synchronize()


on_either_stream = pytest.mark.parametrize("side", [False, True], ids=["default stream", "side stream"])


@each_writer
@on_either_stream
def test_a_save_has_the_work_queued_before_it_and_none_after(store, write, side):
    values = torch.zeros(BLOCK, device="cuda")
    with busy_stream(side):
        write(store, {"x": values.fill_(1)})
        values.fill_(-1)
    assert (tsrdb.load(store)["x"] == 1).all()


def test_without_the_wait_for_torchs_stream_a_save_would_be_stale(store, simulator, monkeypatch):
    """Shows that the tests of order can fail on the simulated driver."""
    tsrdb.save(store, {"x": (values := torch.zeros(BLOCK, device="cuda"))})
    monkeypatch.setenv("SIMULATED_CUDA_DROPS", "cuStreamWaitEvent")
    with busy_stream(side=True):
        tsrdb.save(store, {"x": values.fill_(1)})
    assert not tsrdb.load(store)["x"].any()


def test_a_background_save_has_its_values_when_it_returns(store):
    values = torch.zeros(BLOCK, device="cuda")
    with tsrdb.CheckpointManager(store) as manager:
        for step in (1, 2):  # The second goes straight into pinned memory.
            with busy_stream(side=True):
                manager.save(step, {"x": values.fill_(step)}, background=True)
                values.fill_(-1)
            assert (manager.restore()[1]["x"] == step).all()


@on_either_stream
def test_filling_and_comparing_come_after_queued_work(store, weight, side):
    snapshot, live = tsrdb.open(store), {"w": torch.zeros(weight.shape, device="cuda")}
    with busy_stream(side):
        live["w"].fill_(7)
        snapshot.load_into(live)
    assert_same(live["w"].cpu(), weight)
    with busy_stream(side):
        live["w"].view(torch.int32)[299, 7] ^= 1
        assert snapshot.compare(live) == ["w"]


# ---- Several devices


def test_each_tensor_is_reached_on_its_own_device(store):
    if torch.cuda.device_count() < 2:
        pytest.skip("this machine has one GPU")
    state = {f"on.{index}": torch.randn(BLOCK // 2, device=f"cuda:{index}") for index in (0, 1)}
    expected = from_gpu(state)
    for write in (tsrdb.save, save_in_background):
        write(store, state)
        assert_same(tsrdb.load(store, framework="torch"), expected)

    snapshot = tsrdb.open(store, framework="torch", device="cuda")
    with torch.cuda.device(1):
        assert snapshot["on.0"].device == torch.device("cuda:1")
    assert tsrdb.load(store, framework="torch", device="cuda:1")["on.0"].device == torch.device("cuda:1")
    live = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    assert snapshot.compare(live) == ["on.0", "on.1"]
    snapshot.load_into(live)
    assert_same(from_gpu(live), expected)


# ---- Distributed checkpoints


def test_the_distributed_reader_fills_tensors_of_any_layout_and_dtype(store, weight):
    tsrdb.save(store, dict.fromkeys(("plain", "tied", "columns", "half", "host"), weight) | {"step": 3})
    plain = torch.zeros(300, 500, device="cuda")
    state = {"plain": plain, "tied": plain, "columns": torch.zeros(500, 300, device="cuda").T, "half": plain.half()}
    state |= {"host": torch.zeros(300, 500), "step": 0}
    with copies_by_torch() as copies:
        dcp.load(state, storage_reader=StorageReader(store))
    assert (copies, state.pop("step")) == ([], 3)
    assert all(torch.equal(tensor.cpu(), weight.to(tensor.dtype)) for tensor in state.values())


def test_a_planner_may_pass_every_tensor_through_one_buffer(store):
    tsrdb.save(store, expected := {"a": torch.randn(99), "b": torch.randn(99)})
    buffer, found = torch.zeros(99, device="cuda"), {}

    class ThroughBuffer(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            return buffer

        def commit_tensor(self, item, tensor):
            found[item.dest_index.fqn] = tensor.cpu()

    dcp.load(dict.fromkeys(expected, torch.zeros(99)), storage_reader=StorageReader(store), planner=ThroughBuffer())
    assert_same(found, expected)


# ---- When the back end cannot be used


def go_every_way(store):
    """Returns what torch copied."""
    weight = torch.randn(30, 50)
    with copies_by_torch() as copies:
        for write in WRITERS.values():
            write(store, {"w": weight.add_(1).cuda()})
            assert_same(tsrdb.load(store, framework="torch")["w"], weight)
        for read in READERS.values():
            found = read(store)
            assert found.is_cuda and tsrdb.open(store).compare({"w": found}) == []
    damage(store, weight)
    with pytest.raises(tsrdb.CorruptionError, match="'w'"):
        READERS["load"](store)
    return copies


ALL_BY_TORCH = 2 * (len(WRITERS) + len(READERS))  # Half of them are go_every_way()'s own, and its comparisons.


def test_the_environment_can_leave_the_copying_to_torch(store, monkeypatch):
    monkeypatch.setenv("TSRDB_CUDA", "0")
    assert len(go_every_way(store)) == ALL_BY_TORCH


def test_a_failed_self_test_gives_one_warning_and_torch_copies(store, simulator):
    _cuda._open.cache_clear()
    simulator.library.sim_cuda_break_kernel(b"hash_blocks")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert len(go_every_way(store)) == ALL_BY_TORCH
    finally:
        simulator.library.sim_cuda_break_kernel(None)
        _cuda._open.cache_clear()
    assert sum("cannot use cuda:0" in str(warning.message) for warning in caught) == 1


@contextmanager
def full_gpu(simulator):
    simulator.library.sim_cuda_limit_memory(c_uint64(0))
    try:
        yield
    finally:
        simulator.library.sim_cuda_limit_memory(c_uint64(2**64 - 1))
        _cuda._open.cache_clear()


def test_the_first_use_takes_its_memory_from_what_torch_has_cached(store, simulator):
    _cuda._open.cache_clear()
    state = {"w": torch.ones(9, device="cuda")}
    torch.empty(8 << 20, dtype=torch.uint8, device="cuda")
    with full_gpu(simulator), copies_by_torch() as copies:
        tsrdb.save(store, state)
    assert copies == [] and tsrdb.load(store)["w"].all()


def test_a_gpu_with_no_room_for_the_back_end_is_left_to_torch(store, simulator):
    _cuda._open.cache_clear()
    state = {"w": torch.ones(9, device="cuda")}
    with full_gpu(simulator), pytest.warns(RuntimeWarning, match="cannot use cuda:0.*out of memory"):
        tsrdb.save(store, state)
    assert tsrdb.load(store)["w"].all()


@each_writer
def test_a_tensor_that_there_is_no_room_to_pack_is_saved_all_the_same(store, weight, simulator, write):
    state = {"columns": weight.cuda().T, "rows": weight.cuda()}
    tsrdb.save(store, state)
    with full_gpu(simulator):
        write(store, state)
    assert_same(tsrdb.load(store, framework="torch"), {"columns": weight.T, "rows": weight})


def test_without_a_driver_there_is_a_warning_that_says_so(python, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    code = """if True:
        import types, torch, tsrdb._cuda
        gpu = torch.device("cuda", 0)
        torch.cuda.current_stream = lambda device: types.SimpleNamespace(device=gpu, cuda_stream=0)
        assert tsrdb._cuda.link(gpu) is None
    """
    remark = python(code).stderr
    assert "RuntimeWarning: cannot use cuda:0" in remark and "libcuda.so.1" in remark


def test_a_failing_driver_call_is_an_error_that_leaves_the_store_as_it_was(store, weight, simulator):
    state = {"w": torch.ones(BLOCK, device="cuda")}
    for write in (tsrdb.save, put, save_in_background):
        tsrdb.open(store).compare(state | {"w": weight.cuda()})
        torch.cuda.synchronize()
        simulator.library.sim_cuda_fail_call(c_uint64(2), 700)
        with pytest.raises(tsrdb.DeviceError, match="700"):
            write(store, state)
        assert [collection.generation for collection in tsrdb.collections(store)] == [1]
    tsrdb.save(store, state)
    assert tsrdb.load(store)["w"].all()


# ---- The benchmark


def test_the_benchmark_judges_each_gpu_target(repository, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tools")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    tiny = SimpleNamespace(size=lambda full: 1 << 20, rounds=lambda full: 1)
    run = importlib.import_module("bench.measure").Run(tiny, tmp_path)
    importlib.import_module("bench.gpu").transfers(run)
    assert {row.target.bound for row in run.rows} >= {0.8, 5, 0.25, 0.5}
