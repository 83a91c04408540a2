"""The committed PTX is what its source gives, NVIDIA's assembler takes it, and it computes what the CPU does."""

import hashlib
import importlib.metadata
import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
import xxhash
from ptx_machine import Machine

REMEDY = "run lib/device/cuda/make_ptx.sh >lib/device/cuda/kernels.ptx"


@pytest.fixture(scope="module")
def folder(repository):
    return repository / "lib" / "device" / "cuda"


@pytest.fixture(scope="module")
def ptx(folder):
    return (folder / "kernels.ptx").read_text()


def test_ptx_was_made_from_these_sources(folder, ptx):
    sources = (folder / "kernels.h").read_bytes() + (folder / "kernels.c").read_bytes()
    assert hashlib.sha256(sources).hexdigest() in ptx.partition("\n")[0], REMEDY


def test_clang_gives_the_same_ptx(folder, ptx):
    version = subprocess.check_output(["clang", "-dumpversion"], text=True).strip()
    if not version.startswith("14."):
        pytest.skip(f"the PTX is made by clang 14, and this is {version}")
    assert subprocess.check_output([folder / "make_ptx.sh"], text=True) == ptx, REMEDY


@pytest.mark.parametrize("architecture", ["sm_70", "sm_90", "sm_120"])
def test_ptxas_assembles_every_kernel_without_spilling(folder, tmp_path, architecture):
    ptxas = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    command = [ptxas, "--verbose", f"--gpu-name={architecture}", folder / "kernels.ptx", "-o", tmp_path / "cubin"]
    report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    kernels = re.findall(r"^ +X\((\w+),", (folder / "kernels.h").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"Compiling entry function '(\w+)'", report)) == sorted(kernels) != []
    assert report.count(" 0 bytes stack frame, 0 bytes spill stores") == len(kernels)


@pytest.fixture(scope="module")
def instructions(ptx):
    return set(re.findall(r"^\t(?:@!?%p\d+ )?([a-z][\w.]*)", ptx, re.MULTILINE))


def test_float_arithmetic_is_rounded_as_on_a_cpu(instructions):
    """Without .rn the assembler may fuse a product with a sum, and .ftz or .approx would change results outright."""
    on_floats = {name for name in instructions if re.search(r"\.f(16|32|64)", name)}
    assert {name for name in on_floats if not re.fullmatch(r"(ld|ld\.param|st|mov|selp|setp\.\w+)\.f\d+", name)} == {
        *("add.rn.f32", "add.rn.f64", "div.rn.f32", "div.rn.f64", "mul.rn.f64"),
        *("cvt.rn.f32.f64", "cvt.rn.f64.s16", "cvt.rzi.s32.f32", "cvt.rzi.s32.f64"),
    }


def test_no_thread_talks_to_another_and_nothing_is_left_to_link(ptx, instructions):
    assert "ld.v2.u64" in instructions
    assert [name for name in instructions if re.match(r"bar|shfl|vote|match|atom|red|membar|fence|call", name)] == []
    assert not re.search(r"\.(shared|extern)\b", ptx)


# ---- Running it

SECRET = bytes.fromhex(  # XXH3's default, from its specification.
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)


@pytest.fixture
def machine(ptx):
    return Machine(ptx)


@pytest.mark.parametrize("offset", [0, 1, 8])
def test_the_ptx_hashes_as_xxhash_does(machine, offset):
    blocks = [np.random.default_rng(size).bytes(size) for size in (241, 1024, 1025, 2 * 1024 + 200)]
    table = np.array([(machine.allocate(block, offset), len(block)) for block in blocks], np.uint64)
    terms = machine.allocate(bytes(32 * len(blocks)))
    machine.launch("hash_blocks", 20, machine.allocate(table), len(blocks), machine.allocate(SECRET), terms)
    for block, four in zip(blocks, machine.read(terms, np.uint64).reshape(-1, 4).tolist(), strict=True):
        merged = (len(block) * 0x9E3779B185EBCA87 + sum(four)) % 2**64
        mixed = (merged ^ merged >> 37) * 0x165667919E3779F9 % 2**64
        assert mixed ^ mixed >> 32 == xxhash.xxh3_64_intdigest(block)


def test_the_ptx_moves_runs_of_any_alignment(machine):
    runs = [np.random.default_rng(size).bytes(size) for size in (1, 16, 1001, 1002, 1003)]
    offsets = [(0, 0), (0, 0), (0, 0), (0, 8), (3, 0)]
    moves = [
        (machine.allocate(run, source), machine.allocate(bytes(len(run)), target), len(run))
        for run, (source, target) in zip(runs, offsets, strict=True)
    ]
    machine.launch("move_runs", 170, machine.allocate(np.array(moves, np.uint64)), len(moves))
    assert [bytes(machine.read(target, np.uint8)) for _, target, _ in moves] == runs


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_the_ptx_finds_peaks_and_rounds_halves_away_from_zero(machine, name, dtype):
    values = np.append(np.random.default_rng(0).normal(0, 200, 90), [1.5, -1.5, 4.5, -4.5, 0, -999]).astype(dtype)
    source, peaks, codes = machine.allocate(values), machine.allocate(bytes(8 * 7)), machine.allocate(bytes(96))
    machine.launch(f"peaks_{name}", 7, 7, source, 96, peaks)
    assert machine.read(peaks, np.uint64).max() == dtype(999).view(f"u{values.itemsize}")
    machine.launch(f"quantize_{name}", 7, 7, source, 96, codes, 3.0)
    expected = np.trunc(values / 3 + np.copysign(0.5, values)).clip(-127, 127)
    assert machine.read(codes, np.int8).tolist() == expected.tolist()


@pytest.mark.parametrize("skip", [3, 2**35 + 3])
@pytest.mark.parametrize(
    ("name", "dtype"), [("f64", np.float64), ("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_the_ptx_dequantizes_to_the_nearest_value(machine, name, dtype, skip):
    codes = np.arange(-128, 128, dtype=np.int8)
    scales = np.ldexp([3.0, 1027, 5, 777, 9, 1, 11], [0, -10, -28, 0, -138, -200, 120])  # Ties, subnormals, overflow.
    values = machine.allocate(np.zeros(256, dtype).tobytes())
    where = (machine.allocate(codes), 256, values, machine.allocate(scales), len(scales))
    machine.launch(f"dequantize_{name}", 5, 5, *where, 4, skip)
    with np.errstate(over="ignore"):
        expected = (codes * scales[(skip + np.arange(256)) // 4 % len(scales)]).astype(dtype)
    assert machine.read(values, dtype).tobytes() == expected.tobytes()


def test_the_machine_faults_as_a_gpu_does(machine):
    peaks = machine.allocate(bytes(8))
    for offset, count, fault in ((2, 1, "misaligned"), (0, 3, "illegal")):
        with pytest.raises(AssertionError, match=fault):
            machine.launch("peaks_f32", 1, 1, machine.allocate(bytes(8), offset), count, peaks)
