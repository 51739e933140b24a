"""The wheel that the site serves, and the line that installs all that a page's code needs."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WHEEL = f"jaxnn-{PROJECT['version']}-py3-none-any.whl"
_DISTRIBUTIONS = importlib.metadata.packages_distributions()


def build_wheel(folder: str) -> None:
    list(WheelBuilder(str(ROOT)).build(directory=folder, versions=["standard"]))


def install_line(code: str, site: str) -> str:
    modules = set(re.findall(r'\bfiles\("(\w+)"\)', code))  # a package that is read, not imported
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            modules |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module.split(".")[0])
    packages = {_DISTRIBUTIONS[name][0] for name in modules - sys.stdlib_module_names - {"jaxnn"}}
    for extra in ("plot", "onnx"):
        if f"jaxnn.{extra}" in code:
            packages |= _names(PROJECT["optional-dependencies"][extra])
    return " ".join(
        ["pip install", site + WHEEL, *sorted(packages - _names(PROJECT["dependencies"]))]
    )


def _names(requirements: list[str]) -> set[str]:
    return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
