"""Recognising an audio file by its first bytes, where headerless samples are expected."""

import io
import re

import av

SIGNATURE_BYTES = 16
SIGNATURES = {
    "WAV": rb"RIFF|RIFX|RF64|BW64|riff",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "MP3": rb"ID3[\2-\4]\0",
    "MP4": rb"....ftyp",
    "Matroska": rb"\x1a\x45\xdf\xa3",
    "AIFF": rb"FORM....AIF",
    "AU": rb"\.snd",
    "CAF": rb"caff",
    "NIST": rb"NIST_1A",
    "WavPack": rb"wvpk",
    "AMR": rb"#!AMR",
    "ASF": rb"\x30\x26\xb2\x75",
}
# An untagged MPEG stream starts with a sync word, which is also a valid sample value.
SYNC_WORDS = {"mp3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", "aac": rb"\xff[\xf1\xf9]"}
MIN_FRAME_COUNT = 2


def _has_valid_frames(data: bytes, format_name: str) -> bool:
    try:
        with av.open(io.BytesIO(data), "r", format_name) as container:
            frames = container.decode(audio=0)
            return all(next(frames, None) for _ in range(MIN_FRAME_COUNT))
    except av.FFmpegError, OSError:
        return False


def detect_file_format(data: bytes) -> str | None:
    """Return the format name of a file that starts with `data`, or None for headerless samples."""
    for name, pattern in SIGNATURES.items():
        if re.match(pattern, data, re.DOTALL):
            return name
    for name, pattern in SYNC_WORDS.items():
        if re.match(pattern, data) and _has_valid_frames(data, name):
            return name.upper()
    return None
