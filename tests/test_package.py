"""The package as a whole."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.optimised


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_import_touches_nothing():
    script = """
import sys, jax, optax
from jax._src import xla_bridge
before = dict(jax.config.values)
import jaxnn
jaxnn.MLP((2, 3, 1), norm="batch")
print(xla_bridge.backends_are_initialized(), before == jax.config.values)
print(sorted({"sklearn", "onnx", "pandas", "scipy.linalg", "torch"} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "False True\n[]\n"


def level(module):
    """A module's row in the table of docs/contributing.md, counting from the bottom."""
    part = module.partition(".")[2].partition(".")[0]
    rows = [{"checks"}, set(), {"runtime"}, {"storage"}, {"data"}, {"second_order"}, {"training"}]
    rows += [{"diagnostics", "tabular"}, {"sklearn", "plot", "onnx", "__main__", "__init__"}]
    return next((i for i, row in enumerate(rows) if part in row), 1)


def test_imports_point_one_way():
    root, imports = Path(__file__).parents[1], {}
    for path in root.glob("jaxnn/**/*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports[".".join(path.relative_to(root).with_suffix("").parts)] = {
            name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxnn")
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        }
    assert "jaxnn.delta_rule" in imports["jaxnn.descent"]
    assert [(a, b) for a in imports for b in imports[a] if level(b) > level(a)] == []
    graphlib.TopologicalSorter(imports).prepare()  # raises if there is a cycle


def test_main_reaches_97_percent():
    output = python("-m", "jaxnn").stdout
    assert re.search(r"Device: \w+.*\nTime: [\d.]+ s", output)
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 97


def test_the_readmes_snippets_run(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", readme)), names)
    assert (names["labels"] == names["y"]).mean() > 0.95
