"""The messages that tell the user what conversion found in a recording, and what it does with it."""

from vctool.audio.waveform import Audio
from vctool.backends.controls import ConversionControls
from vctool.backends.source_estimate import SourceEstimate
from vctool.features.accompaniment import detect_accompaniment
from vctool.features.constant_f0 import is_electrolarynx
from vctool.features.segments import Notice
from vctool.features.types import Features

ACCOMPANIMENT_WARNING = (
    "it seems to have a backing track or other music, which conversion removes or distorts; "
    "convert the separated voice, and mix the music back in"
)
ELECTROLARYNX_WARNING = (
    "it seems to be electrolarynx speech, which this model converts to a monotone; "
    "train a model on a directory of such recordings instead"
)


def describe_song_shift(estimate: SourceEstimate, controls: ConversionControls, target_log_f0: float) -> Notice:
    """Return the shift of a song, for an output voice with the mean natural-log F0 `target_log_f0`."""
    octave_semitones = 12 * controls.count_song_octaves(target_log_f0 - estimate.speakers[0].log_f0_mean)
    text = f"a song, shifted by {octave_semitones + controls.semitones:+g} semitones"
    if controls.semitones:
        text += f" ({octave_semitones:+d} for the target's range, {controls.semitones:+g} from --semitones)"
    return Notice(text if controls.is_song else f"{text}; if it is speech, use --no-song")


def list_speaker_warnings(estimate: SourceEstimate, source_name: str) -> list[str]:
    """Return the warning, if any, for a model that was trained on the one source speaker `source_name`."""
    if len(estimate.speakers) > 1:
        return [
            f"it seems to have {len(estimate.speakers)} speakers, and the model is for {source_name}; "
            "each gets the target's pitch, but speaker similarity will be lower for the others"
        ]
    if estimate.speakers[0].is_mismatch and not estimate.is_song:
        return [
            f"this does not sound like {source_name}; it gets the target's pitch, but speaker similarity will be lower"
        ]
    return []


def list_input_warnings(audio: Audio | None, features: Features) -> list[str]:
    """Return the warning, if any, for the segment `audio` of supposedly natural speech, which `features` analyse."""
    if audio and is_electrolarynx(audio, features):
        return [ELECTROLARYNX_WARNING]
    return [ACCOMPANIMENT_WARNING] if audio and detect_accompaniment(audio, features) else []
