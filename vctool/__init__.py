"""Voice conversion on a CPU. `__init__.pyi` lists the public names, which load on first use for a quick start-up."""

import os
from pathlib import Path

__version__ = "0.2.0"

# onnxruntime and huggingface_hub send telemetry unless these variables are set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _read_exports() -> dict[str, str]:
    """Return the module of each public name, from the `from MODULE import NAME as NAME` lines of the stub."""
    lines = Path(__file__).with_suffix(".pyi").read_text("utf-8").splitlines()
    imports = (line.split() for line in lines if line.startswith("from "))
    return {name: module for _, module, _, name, _, _ in imports}


_EXPORTS = _read_exports()
__all__ = sorted(_EXPORTS)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _EXPORTS:
        raise AttributeError(f"module 'vctool' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
