"""Speech as people really record it, judged by Praat's pitch tracker. `robustness.py` runs these cases."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
import soxr
from parselmouth.praat import call
from scipy.signal import butter, sawtooth, sosfiltfilt

import vctool

RATE = 16000
Results = Iterator[tuple[str, str]]


def read_samples(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def track_semitones(samples: np.ndarray, low_hz: float = 50, high_hz: float = 500) -> np.ndarray:
    """Return F0 every 10 ms, in semitones above 1 Hz; NaN where unvoiced."""
    pitch = parselmouth.Sound(samples.astype(float), RATE).to_pitch(0.01, low_hz, high_hz)
    return 12 * np.log2([pitch.get_value_at_time(step / 100) for step in range(len(samples) // 160)])


def compute_level_db(samples: np.ndarray) -> float:
    return float(10 * np.log10(np.mean(np.square(samples)) + 1e-14))


def compute_block_levels_db(samples: np.ndarray, seconds: float) -> np.ndarray:
    size = round(seconds * RATE)
    return np.array([compute_level_db(block) for block in samples[: len(samples) // size * size].reshape(-1, size)])


def replace_pitch(samples: np.ndarray, formula: str) -> np.ndarray:
    """The same voice at another pitch, by Praat's overlap-add."""
    manipulation = call(parselmouth.Sound(samples, RATE), "To Manipulation", 0.01, 60, 500)
    tier = call(manipulation, "Extract pitch tier")
    call(tier, "Formula", formula)
    call([tier, manipulation], "Replace pitch tier")
    return call(manipulation, "Get resynthesis (overlap-add)").values[0]


def apply_telephone_band(samples: np.ndarray) -> np.ndarray:
    return sosfiltfilt(butter(6, [300, 3400], "band", fs=RATE, output="sos"), samples)


class InputConditions:
    def __init__(self, model: Path, sentences: list[np.ndarray]) -> None:
        self.model = vctool.load_model(model)
        self.sentences = sentences
        self.speech = np.concatenate(sentences[:6])
        self.clean = track_semitones(self.convert_samples(self.speech))

    def convert_samples(self, samples: np.ndarray) -> np.ndarray:
        return vctool.convert_samples(self.model, samples, RATE)

    def measure_voicing(self) -> Results:
        cases = {"Clean": (self.speech, 0), "Telephone": (apply_telephone_band(self.speech), 0)}
        for name, shift in (("A fifth higher", 7), ("An octave higher", 12), ("A fifth lower", -7)):
            cases[name] = replace_pitch(self.speech, f"self * 2^({shift}/12)"), shift
        voiced = np.isfinite(track_semitones(self.speech))
        for name, (samples, shift) in cases.items():
            change = track_semitones(self.convert_samples(samples), 45, 900) - self.clean
            voiced_ratio = np.isfinite(change[voiced & np.isfinite(self.clean)]).mean()
            octave_error_mask = np.abs(change[np.isfinite(change)] - np.nanmedian(change)) > 8
            shift_text = f"{np.nanmedian(change):+.1f} semitones for {shift:+}"
            yield (name, f"{voiced_ratio:.0%} stays voiced, {octave_error_mask.mean():.1%} octave errors, {shift_text}")

    def measure_intervals(self, name: str, samples: np.ndarray) -> Results:
        output_track = track_semitones(self.convert_samples(samples), 55, 900)
        input_track = track_semitones(samples, 55, 900)
        both = np.abs(output_track - input_track - np.nanmedian(output_track - input_track)) < 4
        slope = np.polyfit(input_track[both], output_track[both], 1)[0]
        median_error = np.nanmedian(np.abs(output_track - input_track - np.nanmedian(output_track - input_track)))
        yield name, f"intervals {slope:.0%} of their size, {100 * median_error:.0f} cents of median error"

    def measure_levels(self) -> Results:
        loud = self.sentences[0]
        soft = self.sentences[1] / 10
        first, second = np.split(self.convert_samples(np.concatenate([loud, soft])), [len(loud)])
        error_db = compute_level_db(second) - compute_level_db(first) - compute_level_db(soft) + compute_level_db(loud)
        yield "A sentence 20 dB softer", f"{error_db:+.1f} dB"
        samples = np.concatenate([loud, np.zeros(50 * RATE), self.sentences[1]])
        samples += loud.std() / 40 * sawtooth(2 * np.pi * 120 * np.arange(len(samples)) / RATE)
        pause = slice(len(loud) + RATE, len(loud) + 49 * RATE)
        change = compute_block_levels_db(self.convert_samples(samples)[pause], 1) - compute_level_db(samples[pause])
        yield "A 50 s pause with buzz", f"{change.min():+.0f} to {change.max():+.0f} dB"

    def measure_other_speaker(self, samples: np.ndarray) -> Results:
        expected_hz = np.exp(self.model.speakers[-1].pitch.log_mean)
        yield (
            "Another speaker",
            f"{2 ** (np.nanmedian(track_semitones(self.convert_samples(samples))) / 12):.0f} Hz for {expected_hz:.0f}",
        )

    def measure_recordings(self, directory: Path) -> Results:
        """From whichever of singing, held-note, whisper, laugh and music the directory has."""
        for path in sorted(directory.iterdir()):
            samples = read_samples(path)
            if path.stem in ("singing", "held-note"):
                yield from self.measure_intervals(f"Real {path.stem}", samples)
            elif path.stem == "whisper":
                yield (
                    "A whisper",
                    f"{np.isfinite(track_semitones(self.convert_samples(samples), 60, 300)).mean():.0%} voiced",
                )
            elif path.stem == "laugh":
                signals = samples, self.convert_samples(samples)
                output_track, input_track = (
                    np.maximum(compute_block_levels_db(signal, 0.02) - compute_level_db(signal), -25)
                    for signal in signals
                )
                before, after = (np.isfinite(track_semitones(signal, 60, 500)).mean() for signal in signals)
                correlation = np.corrcoef(output_track, input_track)[0, 1]
                yield "A laugh", f"level correlation {correlation:.2f}; {after:.0%} voiced, from {before:.0%}"
            elif path.stem == "music":
                both = np.concatenate([samples[: 8 * RATE] / 2, self.speech]).astype(np.float32)
                output = vctool.convert_samples(self.model, both, RATE, config={"conversion": {"keep_music": True}})
                unchanged_mask = (output == both) & (both != 0)
                music, speech = (part.sum() / RATE for part in np.split(unchanged_mask, [8 * RATE]))
                yield (
                    "8 s of music, then speech, with `keep_music`",
                    f"{music:.1f} s of music untouched, and {speech:.1f} s of speech",
                )

    def measure_all(self, other_speaker: np.ndarray, recordings: Path | None) -> Results:
        yield from self.measure_voicing()
        centre = 2 ** (np.nanmedian(track_semitones(self.speech)) / 12)
        slow = call(parselmouth.Sound(self.sentences[0], RATE), "Lengthen (overlap-add)", 60, 500, 3).values[0]
        yield from self.measure_intervals(
            "Speech set to a tune", replace_pitch(slow, f"{centre} * 2^(((floor(x / 0.7) * 4) mod 9) / 12)")
        )
        yield from self.measure_levels()
        yield from self.measure_other_speaker(other_speaker)
        yield from self.measure_recordings(recordings) if recordings else ()
