"""The committed PTX is what its source gives, NVIDIA's assembler takes it, and it has nothing that a CPU would hide."""

import hashlib
import importlib.metadata
import re
import subprocess

import pytest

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
