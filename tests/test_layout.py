"""Which folder may import what, and who may use a private name: the rules in docs/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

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
    "export": {"runtime", *RUNTIME, "torch", "open_clip", "onnx"},
    "serve": {"runtime", "fastapi", "paho"},
    "demo": {"runtime", "gradio", "fastapi"},
    "cli": FOLDERS,
}
# Each part of a folder may import only the parts before it.
LAYERS = {
    "adapters": "sphere faiss_library evidence trust heads model inspection choosing",
    "runtime": "results progress html_templates inputs engines towers storage learning inspection analysis "
    "encoder keeper classifier inspector opening sklearn jobs __init__",
    "export": "probes background readers graphs int8 parity vit_tower traced_tower frozen pipeline __init__",
    "cli": "terminal options services reports inspection commands __init__ main __main__",
}
SOURCES = sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
NAMED_TUPLE = {"_replace", "_asdict"}  # public, though they start with an underscore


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
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE


def foreign_private_names(path):
    """The private names that a module imports, or uses as attributes without defining them."""
    attributes = [node for node in nodes(path) if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes(path) if isinstance(node, ast.FunctionDef)}
    own |= {a.attr for a in attributes if isinstance(a.ctx, ast.Store) and ast.unparse(a.value) == "self"}
    imported = {part for name in imports_of(path) for part in name.split(".")}
    return set(filter(is_private, imported | {attribute.attr for attribute in attributes} - own))


@pytest.mark.parametrize("folder", sorted(FOLDERS))
def test_a_folder_imports_only_what_it_may(folder):
    used = {name.removeprefix("fewclip.").partition(".")[0] for name in imports(folder)} & (FOLDERS | HEAVY)
    assert (used or folder == "base") and used <= {folder, *ALLOWED[folder]}


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_inside_a_folder_run_one_way(folder):
    order, prefix = LAYERS[folder].split(), f"fewclip.{folder}."
    for path in (ROOT / folder).rglob("*.py"):
        used = {name.split(".")[2] for name in imports_of(path) if name.startswith(prefix)}
        part = path.relative_to(ROOT / folder).parts[0].removesuffix(".py")
        assert not used or used <= set(order[: order.index(part) + 1]), path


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
    assert used and used <= set(runtime.__all__)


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
