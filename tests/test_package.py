"""The package as a whole."""

import re
import subprocess
import sys
from pathlib import Path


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
print(sorted({"sklearn", "onnx", "pandas"} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "False True\n[]\n"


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
