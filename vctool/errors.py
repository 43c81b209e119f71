"""The exceptions that vctool raises. Each message is one line that names the file or value."""

from collections.abc import Iterable


class VctoolError(Exception):
    """The base class: an input or the system prevented the operation."""


class UsageError(VctoolError):
    """The request is invalid: a bad setting, or options that contradict each other."""


class ClusterError(VctoolError):
    """The Dask cluster failed, independently of any one file."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for any exception."""
    if isinstance(error, VctoolError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())


def wrap_error(error: BaseException) -> VctoolError:
    """Return `error` as a picklable VctoolError. An unexpected exception keeps its traceback as a note."""
    import traceback

    wrapped = VctoolError(format_error(error))
    if not isinstance(error, VctoolError | OSError):
        wrapped.add_note("".join(traceback.format_exception(error)).rstrip())
    return wrapped


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` with commas, and count the remainder."""
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")
