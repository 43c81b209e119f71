"""pyworld and pysptk, imported without setuptools.

Both import `pkg_resources` only to read their own version. It is absent from new environments, and
slow and noisy where present, so a stub replaces it during the import.
"""

import importlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any


def _import_with_stub(name: str) -> Any:
    stub = ModuleType("pkg_resources")
    vars(stub)["get_distribution"] = lambda _: SimpleNamespace(version="unknown")
    sys.modules.setdefault("pkg_resources", stub)
    try:
        return importlib.import_module(name)
    finally:
        if sys.modules["pkg_resources"] is stub:
            del sys.modules["pkg_resources"]


pyworld = _import_with_stub("pyworld")
pysptk = _import_with_stub("pysptk")
