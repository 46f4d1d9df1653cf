"""Which folder may import what, and who may use a private name: the rules in docs/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from fewclip.runtime.kinds import KINDS

ROOT = Path(__file__).parents[1]
FOLDERS = {"base", "adapters", "runtime", "export", "serve", "demo", "cli"}
HEAVY = {
    "faiss",
    "onnxruntime",
    "PIL",
    "tokenizers",
    "av",
    "torch",
    "open_clip",
    "onnx",
    "gradio",
    "fastapi",
    "paho",
    "transformers",
}
RUNTIME = {"base", "adapters", "faiss", "onnxruntime", "PIL", "tokenizers", "av"}
ALLOWED = {
    "base": set(),
    "adapters": {"base", "faiss"},
    "runtime": RUNTIME,
    "export": {"runtime", *RUNTIME, "torch", "open_clip", "onnx", "transformers"},
    "serve": {"base", "runtime", "fastapi", "paho", "PIL"},
    "demo": {"runtime", "gradio", "fastapi", "PIL"},
    "cli": FOLDERS,
}
SOURCES = sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
STANDARD = {"_replace", "_asdict", "_fields", "_exit"}  # public, though they start with an underscore


@cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def imports_of(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(folder):
    return [name for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in STANDARD


def foreign_private_names(path):
    """The private names that a module imports, or uses as attributes without defining them."""
    attributes = [node for node in nodes(path) if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes(path) if isinstance(node, ast.FunctionDef)}
    own |= {a.attr for a in attributes if ast.unparse(a.value) == "self"}  # it may be a parent class's
    imported = {part for name in imports_of(path) for part in name.split(".")}
    return set(filter(is_private, imported | {attribute.attr for attribute in attributes} - own))


@pytest.mark.parametrize("folder", sorted(FOLDERS))
def test_a_folder_imports_only_what_it_may(folder):
    used = {name.removeprefix("fewclip.").partition(".")[0] for name in imports(folder)} & (FOLDERS | HEAVY)
    assert (used or folder == "base") and used <= {folder, *ALLOWED[folder]}


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_import_runs_in_a_circle_between_files_or_between_folders():
    """At each depth, a part is a file or a whole folder. An import inside a function counts too."""
    modules = {path: path.relative_to(ROOT).with_suffix("").parts for path in SOURCES}
    known = set(modules.values())
    edges = set()
    for path, own in modules.items():
        for name in (name for name in imports_of(path) if name.startswith("fewclip.")):
            parts = tuple(name.split(".")[1:])
            places = (parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__"))
            edges.add((own, next((place for place in places if place in known), parts)))
    for depth in (1, 2, 3, 4):
        graph = {}
        for one, other in edges:
            graph.setdefault(one[:depth], set()).update({other[:depth]} - {one[:depth]})
        assert circle_in(graph) is None
    assert circle_in({"a": {"b"}, "b": {"a"}})


def test_nothing_outside_a_kind_asks_which_kind_it_holds():
    kinds = {kind.__name__ for kind in KINDS.values()}
    asking = [
        (path.relative_to(ROOT), node.lineno)
        for path in SOURCES
        for node in nodes(path)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("isinstance", "issubclass")
        and kinds & set(re.findall(r"\w+", ast.unparse(node.args[1])))
    ]
    assert asking == []


@pytest.mark.parametrize("folder", ["cli", "serve", "demo"])
def test_the_front_ends_never_look_inside_a_model_or_an_encoder(folder):
    used = {
        n.attr for path in (ROOT / folder).rglob("*.py") for n in nodes(path) if isinstance(n, ast.Attribute)
    }
    assert used and not used & {"fitted", "towers"}


def test_no_private_name_is_used_outside_its_module():
    assert {path: names for path in SOURCES if (names := foreign_private_names(path))} == {}


def test_the_check_of_private_names_can_fail(tmp_path):
    module = tmp_path / "module.py"
    module.write_text("from a import _b\ndef _f(self, c):\n    self._own = c._own, c._f, c._d\n    c._e = 1")
    assert foreign_private_names(module) == {"_b", "_d", "_e"}


def test_every_folder_of_source_is_a_package():
    assert [path for path in SOURCES if not (path.parent / "__init__.py").exists()] == []


@pytest.mark.parametrize("folder", ["serve", "demo"])
def test_the_servers_take_only_the_runtimes_public_names(folder):
    from fewclip import runtime

    used = {name.split(".")[2] for name in imports(folder) if name.startswith("fewclip.runtime")}
    reading = {"streams", "views", "images", "bundle"} if folder == "serve" else set()
    assert used and used <= {*runtime.__all__, *reading}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli", HEAVY | {"numpy"}),
        ("runtime", HEAVY - {"PIL"}),
        ("export.frozen.frozen_file", {"torch", "faiss"}),
        ("serve.mqtt", {"fastapi", "av"}),
        ("serve.watch", {"av"}),
        ("export.pipeline", {"faiss"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(module, absent):
    code = f"import sys, fewclip.{module}; print(*sys.modules)"
    assert not absent & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
