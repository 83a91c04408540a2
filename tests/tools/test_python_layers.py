"""The Python package's modules import each other in one direction only. Reads the sources, so it needs no build."""

import ast
import re
from graphlib import CycleError, TopologicalSorter

import pytest


def dotted_imports(source):
    """Everything that is imported, also inside functions, under TYPE_CHECKING or through importlib."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                parent = ".".join(filter(None, ["tsrdb" if node.level else "", node.module]))
                yield from (f"{parent}.{alias.name}" for alias in node.names)
            case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(name), *_]):
                yield f"tsrdb{name}" if name.startswith(".") else name


def imported_modules(source, modules):
    """Which of the package's `modules` a source imports. A name that is none of them comes from __init__."""
    parts = (name.split(".") for name in dotted_imports(source))
    return {rest[0] if rest and rest[0] in modules else "__init__" for top, *rest in parts if top == "tsrdb"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import tsrdb._view", {"_view"}),
        ("from tsrdb._view import View", {"_view"}),
        ("from ._view import View", {"_view"}),
        ("from . import _view", {"_view"}),
        ("def late():\n    from tsrdb import _view", {"_view"}),
        ("if TYPE_CHECKING:\n    from tsrdb import _view", {"_view"}),
        ("importlib.import_module('tsrdb._view')", {"_view"}),
        ("from tsrdb import View", {"__init__"}),
        ("import torch", set()),
    ],
)
def test_every_kind_of_import_is_seen(source, expected):
    assert imported_modules(source, {"_view", "torch"}) == expected


def test_no_module_imports_itself_by_way_of_others(repository):
    binding = repository / "lib/python"
    files = {file.stem: file for file in (binding / "tsrdb").rglob("*.py*") if file.suffix in (".py", ".pyi")}
    imports = {name: imported_modules(file.read_text(), files) for name, file in files.items()}
    # The extension imports Python modules too.
    imports["_core"].update(re.findall(r'import_from\("tsrdb\.(\w+)"', (binding / "native/module.c").read_text()))
    assert imports["_core"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)
