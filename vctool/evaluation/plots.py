"""The report's plots, as data URLs. They contain no user-supplied names, for which Matplotlib may lack a font."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vctool.arrays import Array, compute_principal_axes, select_even_indices
from vctool.audio.waveform import Audio, fix_length
from vctool.evaluation import encode_data_url
from vctool.evaluation.metrics import ANALYSIS, SpeechFrames, compute_alignment
from vctool.learning.kronecker import Latents

COLOURS = {"Source": "#777777", "Converted": "#d1495b", "Target": "#00798c"}
WINDOW_LENGTH = 400
HOP_LENGTH = 80
DYNAMIC_RANGE_DB = 70


def _create_axes(**labels: str) -> Axes:
    """The figure is as wide as a phone's screen, so that its text is full size there."""
    axes = Figure(figsize=(3.4, 2.3), layout="constrained").add_subplot()
    axes.set(**labels)
    return axes


def _encode_plot(axes: Axes) -> str:
    buffer = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="webp", dpi=160, pil_kwargs={"quality": 70})
    return encode_data_url(buffer.getvalue(), "image/webp")


def _compute_spectrogram_db(audio: Audio) -> Array:
    samples = audio.resample_to(ANALYSIS.sample_rate)
    padded = fix_length(samples, len(samples) + WINDOW_LENGTH)
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_LENGTH)[::HOP_LENGTH]
    amplitudes = np.abs(np.fft.rfft(frames * np.hanning(WINDOW_LENGTH), 512)).T + 1e-12
    return 20 * np.log10(amplitudes / amplitudes.max())


def plot_spectrogram(audio: Audio) -> str:
    axes = _create_axes(xlabel="Seconds", ylabel="kHz")
    extent = (0, audio.seconds, 0, ANALYSIS.sample_rate / 2000)
    spectrogram_db = _compute_spectrogram_db(audio)
    axes.imshow(spectrogram_db, "magma", aspect="auto", origin="lower", extent=extent, vmin=-DYNAMIC_RANGE_DB)
    return _encode_plot(axes)


def plot_pitch_and_alignment(clips: dict[str, Audio]) -> dict[str, str]:
    """Return plots by title: the F0 contours of `clips`, and their alignments to the target or else the source."""
    reference_role = "Target" if "Target" in clips else "Source"
    pitch_axes = _create_axes(title="Pitch", xlabel="Seconds", ylabel="Hz")
    alignment_axes = _create_axes(title="Alignment", xlabel="Seconds", ylabel=f"{reference_role}'s seconds")
    frames_by_role = {role: SpeechFrames.from_audio(audio) for role, audio in clips.items()}
    reference = frames_by_role.get(reference_role)
    for role, frames in frames_by_role.items():
        voiced = frames.f0_hz > 0
        pitch_axes.plot(frames.times[voiced], frames.f0_hz[voiced], ".", markersize=2, color=COLOURS[role], label=role)
        if reference and role != reference_role:
            path = compute_alignment(frames, reference)
            alignment_axes.plot(frames.times[path[0]], reference.times[path[1]], color=COLOURS[role])
    spacing = {"handlelength": 0.5, "handletextpad": 0.2, "columnspacing": 0.6, "borderaxespad": 0.0}
    pitch_axes.legend(markerscale=4, ncols=3, frameon=False, loc="upper right", fontsize=9, **spacing)
    pitch_axes.margins(y=0.25)
    return {axes.get_title(): _encode_plot(axes) for axes in (pitch_axes, alignment_axes) if axes.lines}


def plot_latents(latents: Latents) -> dict[str, str]:
    """Return plots by title: the style and content spaces on their two principal axes. Styles are numbered from 1."""
    style_axes, content_axes = (
        _create_axes(title=title, xlabel="First principal axis", ylabel="Second")
        for title in ("Style: one point per speaker", "Content: one point per frame")
    )
    styles, contents = (
        np.pad((points - points.mean(axis=0)) @ compute_principal_axes(points, 2), ((0, 0), (0, 1)))[:, :2]
        for points in (latents.styles, latents.contents[select_even_indices(len(latents.contents), 4000)])
    )
    style_axes.scatter(styles[:, 0], styles[:, 1], s=250, color=COLOURS["Target"])
    for number, point in enumerate(styles, 1):
        style_axes.annotate(str(number), tuple(point), color="white", ha="center", va="center")
    style_axes.set_aspect("equal", "datalim")
    style_axes.margins(0.2)
    content_axes.scatter(contents[:, 0], contents[:, 1], s=3, alpha=0.5, color=COLOURS["Converted"])
    return {axes.get_title(): _encode_plot(axes) for axes in (style_axes, content_axes)}
