"""Fingerprints of an output's inputs, which tell a rerun whether the output is up to date."""

import hashlib
import json
from functools import cache
from pathlib import Path

import msgspec

LIBRARIES = "av", "numpy", "onnxruntime", "pysptk", "pyworld", "scipy", "soundfile", "soxr", "swift-f0"


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the content of `path`, in hexadecimal."""
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def compute_fingerprint(*parts: object) -> str:
    """Return 32 hexadecimal digits that identify `parts`, which may contain dataclasses and arrays."""
    values = msgspec.to_builtins(parts, enc_hook=lambda array: hashlib.sha256(array.tobytes()).hexdigest())
    text = json.dumps(values, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@cache
def compute_code_digest() -> str:
    """Return a digest of vctool's source, which changes more often than its version number."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(path.read_text("utf-8") for path in files).encode()).hexdigest()


@cache
def get_library_versions() -> list[str]:
    """Return the installed versions of LIBRARIES, which affect the outputs."""
    from importlib.metadata import version

    return [version(name) for name in LIBRARIES]


def make_stamp(*parts: object) -> str:
    """Return a fingerprint of `parts`, vctool's source and the library versions."""
    return compute_fingerprint(compute_code_digest(), get_library_versions(), parts)
