"""Device lookup with mock host APIs, as Windows has them."""

import ctypes.util
import os
import sys

import pytest

from tests.support import run_cli_process
from vctool.errors import UsageError
from vctool.streaming.devices import find_device_pair, list_devices, load_portaudio

HOST_APIS = [
    {"name": "MME", "default_input_device": 0, "default_output_device": 1},
    {"name": "Windows WASAPI", "default_input_device": 2, "default_output_device": 3},
]
DEVICES = [
    {
        "index": index,
        "name": name,
        "hostapi": index // 2,
        "max_input_channels": 1 - index % 2,
        "max_output_channels": index % 2,
    }
    for index, name in enumerate(["Microphone (USB Audio)", "Speakers (USB Audio)"] * 2)
]


@pytest.fixture
def windows_devices(monkeypatch):
    """Names are still matched by sounddevice itself."""
    if not ctypes.util.find_library("portaudio"):
        pytest.skip("not installed: PortAudio")
    library = load_portaudio()

    def query_devices(device=None, kind=None):
        return DEVICES[library._get_device_id(device, kind, raise_on_error=True)] if kind else DEVICES

    monkeypatch.setattr(library, "query_devices", query_devices)
    monkeypatch.setattr(library, "query_hostapis", lambda index=None: HOST_APIS if index is None else HOST_APIS[index])
    monkeypatch.setattr(type(library.default), "hostapi", 0)


@pytest.mark.parametrize(
    ("input_name", "output_name", "expected_indices"),
    [
        (None, None, [0, 1]),
        ("USB", "USB", [0, 1]),
        ("USB WASAPI", None, [2, 3]),
        (None, "3", [2, 3]),
        ("USB", "3", [2, 3]),
    ],
)
def test_both_devices_share_a_host_api_which_is_the_default_if_possible(
    windows_devices, input_name, output_name, expected_indices
):
    assert [device["index"] for device in find_device_pair(input_name, output_name)] == expected_indices


def test_devices_of_different_host_apis_are_rejected(windows_devices):
    with pytest.raises(UsageError, match="different host APIs"):
        find_device_pair("0", "3")


def test_windows_lists_each_device_once(windows_devices, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        lines = list_devices().splitlines()
    assert len(lines) == 2 and all("MME" in line for line in lines)


def test_portaudio_initialisation_failure_is_reported(tmp_path):
    (tmp_path / "sounddevice.py").write_text(
        "class PortAudioError(Exception): pass\nraise PortAudioError('Error initializing PortAudio')"
    )
    result = run_cli_process("live", "--list", env=os.environ | {"PYTHONPATH": str(tmp_path)}, status=1)
    assert result.stderr == "error: cannot start the sound system: Error initializing PortAudio\n"
