"""The C sources follow the layers of docs/architecture.md, by what they include and by what they call."""

import json
import re
import subprocess
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

# Each folder may use those before it. Any other folder in formats/ is a format, and comes after the framework.
LAYERS = [
    *("base", "os", "tensor", "quant", "inspect"),
    *("device/backend", "device/cuda", "device"),
    *("store/format", "store/io", "store/read", "store/write", "store/upkeep"),
    *("formats/syntax", "formats", "formats/import", "formats/export", "formats/*"),
    *("remote/codec", "remote/transport", "remote/format", "remote", "remote/push", "remote/pull", "remote/upkeep"),
    "python/native",
]
BEYOND_THE_CORE = LAYERS.index("formats/syntax")
INLINE_TENSOR_HEADERS = {"tensor/float_dtypes", "tensor/llama_cpp", "tensor/shape_text", "tensor/value_width"}
EXCEPTIONS = {
    ("formats/syntax", "formats/format"),
    ("formats/pytorch", "formats/numpy/npy"),
    ("formats/directory", "formats/safetensors/write"),
    ("formats/directory", "formats/onnx/with_graph"),
}

LINUX_CALLS = re.compile(
    r"\b(mmap|munmap|mremap|madvise|posix_fadvise|fallocate|sync_file_range|fsync|sendfile|renameat2|getrandom|statfs"
    r"|opendir|sched_getaffinity|syscall)\(|\b(O_TMPFILE|F_OFD_\w+|RUSAGE_THREAD)\b"
)


def folder_of(module):
    return module.rpartition("/")[0]


def layer_of(module):
    folder = folder_of(module)
    return LAYERS.index("formats/*" if folder not in LAYERS and folder.startswith("formats/") else folder)


def may_include(user, used):
    if folder_of(user) == folder_of(used) or (folder_of(user), used) in EXCEPTIONS:
        return True
    if layer_of(used) < BEYOND_THE_CORE <= layer_of(user):  # These are built on the public API.
        return folder_of(used) in ("base", "os") or used in INLINE_TENSOR_HEADERS
    return layer_of(used) < layer_of(user)


@pytest.fixture(scope="module")
def sources(repository):
    """The text of each C file, by its path in lib/."""
    lib = repository / "lib"
    return {str(file.relative_to(lib)): file.read_text() for file in lib.rglob("*.[ch]")}


@pytest.fixture(scope="module")
def includes(sources):
    """Pairs of modules. A module is a source file with its header."""
    return {
        (name[:-2], header[:-2])
        for name, text in sources.items()
        for included in re.findall(r'#include "(.*)"', text)
        for header in (included, f"{folder_of(name)}/{included}")
        if header in sources
    }


@pytest.fixture(scope="module")
def calls(repository, build):
    """Pairs of modules, from the symbols of the built objects."""
    modules, owners, needs = {}, {}, set()
    for command in json.loads((build / "compile_commands.json").read_text()):
        source = Path(command["file"]).resolve()
        output = Path(command["directory"], re.search(r" -o (\S+)", command["command"])[1])
        if source.is_relative_to(repository / "lib") and output.exists():
            modules[str(output)] = str(source.relative_to(repository / "lib").with_suffix(""))
    for line in subprocess.check_output(["nm", "-gPA", *modules], text=True).splitlines():
        output, _, facts = line.rpartition(": ")
        symbol, kind = facts.split()[:2]
        if kind == "U":
            needs.add((modules[output], symbol))
        else:
            owners[symbol] = modules[output]
    return {(module, owners[symbol]) for module, symbol in needs if symbol in owners}


@pytest.mark.parametrize(
    ("user", "used", "allowed"),
    [
        ("store/write/put", "store/read/snapshot", True),
        ("store/read/snapshot", "store/write/txn", False),
        ("tensor/view", "quant/walk", False),
        ("formats/gguf/gguf", "formats/import/builder", True),
        ("formats/gguf/gguf", "formats/onnx/value", False),
        ("formats/gguf/gguf", "store/format/meta", False),
    ],
)
def test_the_rule_tells_up_from_down(user, used, allowed):
    assert may_include(user, used) == allowed


def test_includes_follow_the_layers(includes):
    assert ("store/write/txn", "store/write/draft") in includes
    assert sorted(pair for pair in includes if not may_include(*pair)) == []


def test_the_core_calls_nothing_above_it_even_through_a_public_header(calls):
    assert ("store/write/quantize", "store/write/txn") in calls
    assert sorted((a, b) for a, b in calls if layer_of(a) < min(BEYOND_THE_CORE, layer_of(b))) == []


def test_no_module_depends_on_itself_by_way_of_others(includes, calls):
    graph = defaultdict(set)
    for user, used in includes | calls:
        graph[user] |= {used} - {user}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" uses ".join(reversed(error.args[1])), pytrace=False)


def test_only_the_os_layer_speaks_to_linux(sources):
    speakers = {folder_of(name) for name, text in sources.items() if LINUX_CALLS.search(text)}
    assert speakers == {"os"}


def test_each_type_function_and_guard_has_one_home(sources):
    homes = defaultdict(set)
    definition = re.compile(r"^(?:} (tsr_\w+);|#ifndef (TSR_\w+_H)$|\w[\w *]*?\b(tsr_\w+)\([^;{]*{$)", re.MULTILINE)
    for name, text in sources.items():
        for groups in definition.findall(text):
            homes["".join(groups)].add(name)
    del homes["tsr_hdf5_read"]  # One with libhdf5, and one for builds without it.
    assert homes["tsr_bytes"] == {"base/bytes.h"}
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
