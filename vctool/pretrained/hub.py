"""A pretrained model's files: from a directory that the user names, or else from the Hugging Face hub."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from vctool.errors import VctoolError, format_error
from vctool.runtime.threads import preserve_start_method

log = logging.getLogger(__name__)
DIRECTORY_VARIABLE = "VCTOOL_WEIGHTS"
REVISIONS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-medium": "abdf7c39ab9d0397620ccaea8974cc764cd0953e",
}
MAX_TIMEOUT_SECONDS = 2_000_000  # epoll takes a timeout in milliseconds, as a 32-bit integer


def fetch_model_file(repository: str, name: str) -> Path:
    """Return the path of `name` at the pinned revision of `repository`, downloading it unless it is cached."""
    if not (revision := REVISIONS.get(repository)):
        raise VctoolError(f"unknown pretrained model {repository}; expected one of {', '.join(REVISIONS)}")
    model = repository.rpartition("/")[2]
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        candidates = [Path(directory).expanduser() / part / name for part in (model, "")]
        if path := next(filter(Path.is_file, candidates), None):
            return path
        raise VctoolError(f"{DIRECTORY_VARIABLE}: {directory} has neither {model}/{name} nor {name}")

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache, utils

    if isinstance(cached_path := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached_path)
    log.info("downloading %s of %s from the Hugging Face hub, once", name, repository)
    utils.logging.set_verbosity_error()
    if not log.isEnabledFor(logging.INFO):
        utils.disable_progress_bars()
    # These are read from the environment, and take precedence over the arguments of hf_hub_download.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        with preserve_start_method():
            return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # its transports raise no common exception type
        raise VctoolError(
            f"cannot download {name} of {repository} ({format_error(error.__cause__ or error)}); "
            f"check the network, or set {DIRECTORY_VARIABLE} to a directory that contains it"
        ) from error


def load_model_file[T](repository: str, name: str, parse: Callable[[Path], T]) -> T:
    """Return `parse(path)` for that model file. If `parse` raises, the file is reported as damaged."""
    path = fetch_model_file(repository, name)
    try:
        return parse(path)
    except VctoolError, OSError, MemoryError:
        raise
    except Exception as error:  # safetensors and tokenizers raise no narrower common type
        # A cached path is a symlink, which the hub client would recreate to the same damaged blob.
        raise VctoolError(f"{path.resolve()}: damaged ({error}); delete it, and fetch it again") from error
