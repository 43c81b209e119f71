"""Recording prompts: reading them, recording and checking each utterance, and saving it."""

import threading
import unicodedata
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from vctool.arrays import Array
from vctool.audio.reader import AUDIO_SUFFIXES
from vctool.audio.waveform import Audio, compute_audio_level_db, compute_block_power
from vctool.runtime.atomic_files import is_file
from vctool.storage.audio_writing import write_audio
from vctool.storage.manifests import read_nonblank_lines
from vctool.streaming.devices import Device, open_device_stream

ENGLISH_PROMPTS = Path(__file__).with_name("prompts.txt")
NO_SPEECH_FAULT = "no speech was detected: check the microphone"


@dataclass(frozen=True)
class RecordingOptions:
    """Limits on a recorded utterance.

    Attributes:
        max_seconds: The duration at which a recording is truncated.
        clipping_amplitude: The magnitude above which a sample counts as clipped.
        min_clipped_sample_count: The number of clipped samples that is reported.
        block_seconds: The duration of the blocks whose power is measured.
        noise_percentile: The percentile of block power that estimates the noise floor.
        min_level_db: The minimum speech level, relative to full scale.
        speech_range_db: A block is speech if it is less than this far below the speech level.
        min_speech_seconds: The minimum total duration of speech blocks.
        min_speech_snr_db: The signal-to-noise ratio below which there is no speech.
        min_clean_snr_db: The signal-to-noise ratio below which the recording is reported as noisy.
    """

    max_seconds: float = 30
    clipping_amplitude: float = 0.985
    min_clipped_sample_count: int = 4
    block_seconds: float = 0.05
    noise_percentile: float = 8
    min_level_db: float = -50.0
    speech_range_db: float = 15
    min_speech_seconds: float = 0.4
    min_speech_snr_db: float = 6.0
    min_clean_snr_db: float = 22.0


OPTIONS = RecordingOptions()


def record_utterance(device: Device, wait_for_stop: Callable[[], object]) -> tuple[Audio, list[str]]:
    """Record from `device` until `wait_for_stop` returns. Return the audio, and a message for each of its faults."""
    sample_rate = round(device["default_samplerate"])
    blocks = [np.zeros(0, np.float32)]
    started = threading.Event()

    def append_block(block: Array) -> None:
        started.set()
        if len(blocks) * len(block) <= OPTIONS.max_seconds * sample_rate:
            blocks.append(block[:, 0].copy())

    with open_device_stream(
        "InputStream", append_block, device=device["index"], samplerate=sample_rate, blocksize=sample_rate // 50
    ) as monitor:
        started.wait(1)
        wait_for_stop()
        monitor.check_health()
    audio = Audio(np.concatenate(blocks), sample_rate)
    faults = []
    if monitor.dropout_count:
        faults.append("the device dropped samples")
    if audio.seconds > OPTIONS.max_seconds - 0.1:
        faults.append(f"it was truncated at {OPTIONS.max_seconds} s")
    return audio, faults + find_recording_faults(audio)


def find_recording_faults(audio: Audio) -> list[str]:
    """Return a message for each of missing speech, clipping and noise in `audio`."""
    if audio.seconds < OPTIONS.min_speech_seconds or (level_db := compute_audio_level_db(audio)) < OPTIONS.min_level_db:
        return [NO_SPEECH_FAULT]
    power_db = 10 * np.log10(compute_block_power(audio, OPTIONS.block_seconds) + 1e-20)
    nonzero_indices = np.flatnonzero(power_db > -150)  # a device may start with zeros, which are not its noise floor
    snr_db = level_db - np.percentile(power_db[nonzero_indices[0] : nonzero_indices[-1] + 1], OPTIONS.noise_percentile)
    speech_seconds = (power_db > level_db - OPTIONS.speech_range_db).sum() * OPTIONS.block_seconds
    if snr_db < OPTIONS.min_speech_snr_db or speech_seconds < OPTIONS.min_speech_seconds:
        return [NO_SPEECH_FAULT]
    faults = []
    if np.count_nonzero(np.abs(audio.samples) > OPTIONS.clipping_amplitude) >= OPTIONS.min_clipped_sample_count:
        faults.append("it clips: reduce the input gain, or move away from the microphone")
    if snr_db < OPTIONS.min_clean_snr_db:
        faults.append(f"it is noisy: speech is only {snr_db:.0f} dB above the background")
    return faults


def read_prompts(path: Path) -> list[str]:
    """Return the lines besides comments. A comment starts with "#" and a space, as a prompt may start with "#1"."""
    return [line for line in read_nonblank_lines(path) if line.split()[0].strip("#")]


def compute_prompt_id(prompt: str) -> str:
    """Return a checksum of `prompt`. It names the recording, so the prompt list may be edited between sessions."""
    return f"{zlib.crc32(' '.join(unicodedata.normalize('NFC', prompt).split()).encode()):08x}"


def find_recorded_ids(directory: Path) -> set[str]:
    """Return the stems of the audio files in `directory`."""
    return {path.stem for path in directory.iterdir() if path.suffix.lower() in AUDIO_SUFFIXES and is_file(path)}


def save_recording(directory: Path, prompt: str, audio: Audio) -> Path:
    """Write `audio` without replacing any file, and return its path. A name that exists gets a numeric suffix."""
    prompt_id = compute_prompt_id(prompt)
    for number in count(1):
        path = directory / (f"{prompt_id}-{number}.wav" if number > 1 else f"{prompt_id}.wav")
        try:
            path.touch(exist_ok=False)  # atomically reserves the name against other processes
        except FileExistsError:
            continue
        break
    try:
        write_audio(path, [audio.samples.clip(-1, 1 - 2**-15)], audio.rate, tags={"title": prompt})
    finally:
        if not path.stat().st_size:
            path.unlink()
    return path
