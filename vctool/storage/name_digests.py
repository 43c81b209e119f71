"""Digests that a model stores instead of its recordings' names. They are part of the file format."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence

DIGEST_LENGTH = 16  # hexadecimal digits
SEPARATOR = re.compile(r"[-_ ./]")


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def digest_name(name: str) -> str:
    """Return the digest of `name`, which is independent of case and Unicode normalisation form."""
    return hashlib.sha256(_normalise_name(name).encode(errors="surrogatepass")).hexdigest()[:DIGEST_LENGTH]


def digest_basename(name: str) -> str:
    """Return the digest of a recording's name without its directories, or a part's "@" and start time."""
    return digest_name(name.partition("@")[0].rpartition("/")[2])


def digest_name_variants(names: Sequence[str]) -> list[list[str]]:
    """Return, for each name, the digests of the variants that it can pair by, in order of precedence.

    They are the full name, the name after each separator in the prefix common to `names`, and the basename.
    """
    keys = [_normalise_name(name) for name in names]
    common_prefix = os.path.commonprefix(keys)  # noqa: RUF071 (names, not paths)
    offsets = [0, *(match.end() for match in SEPARATOR.finditer(common_prefix))]
    variants = ([*(key[offset:] for offset in offsets), key.rpartition("/")[2]] for key in keys)
    return [list(dict.fromkeys(map(digest_name, row))) for row in variants]
