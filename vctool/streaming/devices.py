"""Sound devices, through PortAudio."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

from vctool.errors import UsageError, VctoolError

DeviceKind = Literal["input", "output"]
type Device = dict[str, Any]  # as sounddevice.query_devices returns it
CALLBACK_TIMEOUT_SECONDS = 3.0
CLOSE_TIMEOUT_SECONDS = 2.0


def load_portaudio() -> Any:
    """Import and return `sounddevice`, which initialises PortAudio."""
    try:
        import sounddevice
    except OSError as error:
        raise VctoolError(f"{error}; on Debian or Ubuntu, install libportaudio2") from error
    except Exception as error:  # PortAudioError, whose class is unavailable if the import fails
        raise VctoolError(f"cannot start the sound system: {error}") from error
    return sounddevice


def list_devices() -> str:
    """Return a table of the sound devices. Windows repeats them for each host API, so only the default is listed."""
    library = load_portaudio()
    devices = library.query_devices()
    if devices and sys.platform == "win32":
        devices = [device for device in devices if device["hostapi"] == library.default.hostapi]
    if not devices:
        raise VctoolError("there are no sound devices")
    return str(library.DeviceList(devices))


def find_device(name: str | None, kind: DeviceKind, host_api_index: int | None = None) -> Device:
    """Return the device with the index or partial name `name`, or the default device if `name` is None.

    The host API `host_api_index`, or else the default one, supplies the default device and resolves an ambiguous name.
    """
    library = load_portaudio()
    try:
        host_api = library.query_hostapis(library.default.hostapi if host_api_index is None else host_api_index)
        if name is None:
            default_index = host_api[f"default_{kind}_device"]
            return library.query_devices(default_index if default_index >= 0 else None, kind)
        if name.isdecimal():
            return library.query_devices(int(name), kind)
        try:
            return library.query_devices(name, kind)
        except ValueError:
            with suppress(ValueError):
                return library.query_devices(f"{name} {host_api['name']}", kind)
            raise
    except (ValueError, library.PortAudioError) as error:
        if name is None:
            raise VctoolError(f"there is no {kind} sound device") from error
        raise UsageError(f"--{kind} {name}: {error}; `vctool live --list` shows the devices") from error


def find_device_pair(input_name: str | None, output_name: str | None) -> tuple[Device, Device]:
    """Return an input and an output device of one host API, as a duplex stream requires."""
    output_device = find_device(output_name, "output", find_device(input_name, "input")["hostapi"])
    input_device = find_device(input_name, "input", output_device["hostapi"])
    if input_device["hostapi"] != output_device["hostapi"]:
        raise UsageError(
            f"{input_device['name']} and {output_device['name']} belong to different host APIs; choose two of one"
        )
    return input_device, output_device


class CallbackMonitor:
    """Wraps a stream's callback, so that the main thread can detect its errors, dropouts and timeouts."""

    def __init__(self, callback: Callable[..., None]) -> None:
        self._callback = callback
        self._last_callback_time = time.monotonic()
        self._error: BaseException | None = None
        self.dropout_count = 0
        self.stream: Any = None

    def __call__(self, *arguments: Any) -> None:
        *buffers, _frames, _times, status = arguments
        self._last_callback_time = time.monotonic()
        self.dropout_count = self.dropout_count + bool(status)
        try:
            self._callback(*buffers)
        except Exception as error:
            self._error = error
            raise load_portaudio().CallbackAbort from error

    @property
    def is_lost(self) -> bool:
        """Whether the stream has stopped. A disconnected device often stops its callbacks and reports no error."""

        def is_timed_out() -> bool:
            return time.monotonic() - self._last_callback_time > CALLBACK_TIMEOUT_SECONDS

        if is_timed_out():  # the whole process may have been suspended
            time.sleep(1)
        return is_timed_out() or not self.stream.active

    def check_health(self) -> None:
        """Raise the callback's exception if there was one, or VctoolError if the device was lost."""
        if self._error:
            raise self._error
        if self.is_lost:
            raise VctoolError("the sound device was lost")


def _close_stream(stream: Any) -> None:
    """With an unresponsive sound server, `close` never returns, and on the main thread it would block signals too."""
    closing_thread = threading.Thread(target=stream.close, daemon=True)
    try:
        closing_thread.start()
        closing_thread.join(CLOSE_TIMEOUT_SECONDS)
    finally:
        if not stream.closed:  # sounddevice's exit handler would block on the same stream
            atexit.unregister(load_portaudio()._exit_handler)


@contextmanager
def open_device_stream(class_name: str, callback: Callable[..., None], **options: Any) -> Generator[CallbackMonitor]:
    """Start a mono stream of the sounddevice class `class_name`. `callback` gets its (samples, 1) float32 buffers."""
    library = load_portaudio()
    monitor = CallbackMonitor(callback)
    with ExitStack() as stack:
        try:
            monitor.stream = getattr(library, class_name)(channels=1, dtype="float32", callback=monitor, **options)
            stack.callback(_close_stream, monitor.stream)
            monitor.stream.start()
        except library.PortAudioError as error:
            raise VctoolError(f"cannot open the sound device: {error}") from error
        yield monitor
