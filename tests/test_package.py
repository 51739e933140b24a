"""The package as a whole."""

import re
import subprocess
import sys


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
