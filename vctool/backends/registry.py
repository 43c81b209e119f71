"""Back-end classes by name, and automatic selection.

The table of names is `BACKENDS` in the config schema, which validates `backend` against it without importing numpy.
"""

from collections.abc import Sequence
from pkgutil import resolve_name

from vctool.backends.base import Backend
from vctool.config.schema import BACKENDS, ConversionConfig
from vctool.features.types import Profile


def load_backend_class(name: str) -> type[Backend]:
    """Import and return the class that `BACKENDS` lists under `name`."""
    return resolve_name(BACKENDS[name])


def select_backend_name(name: str, profiles: Sequence[Profile], options: ConversionConfig) -> str:
    """Return `name`, or for "auto" the back-end with the highest priority for `profiles` and `options`."""
    if name != "auto":
        return name
    return max(BACKENDS, key=lambda candidate: load_backend_class(candidate).get_priority(profiles, options))
