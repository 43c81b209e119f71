"""The `convert` stage: converting recordings with a model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vctool.api.references import resolve_model
from vctool.audio.reader import RawFormat
from vctool.batch.inputs import PairedRecordings
from vctool.batch.report import PathLike, Report
from vctool.batch.runner import BatchRunner
from vctool.batch.workers import Workers
from vctool.config.loader import Settings
from vctool.conversion.model import Model
from vctool.conversion.plan import create_conversion_plan, reject_incompatible_options
from vctool.conversion.routing import Channel, validate_channel
from vctool.conversion.segmentation import create_segment_processor
from vctool.corpus.speaker_selection import SpeakerNames
from vctool.errors import UsageError
from vctool.runtime.atomic_files import is_file
from vctool.storage.f0_contours import CONTOUR_SUFFIXES
from vctool.storage.speaker_segments import read_selected_ranges


def convert(
    model: PathLike | Model,
    audio: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: Settings = None,
    source: str | None = None,
    target: str | dict[str, float] | None = None,
    readings: Mapping[str, PathLike] | None = None,
    prosody: PathLike | None = None,
    contour: PathLike | None = None,
    segments: PathLike | None = None,
    label: str | Sequence[str] | None = None,
    channel: Channel = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    id_prefix: str | None = None,
    root: PathLike | None = None,
    raw: RawFormat | None = None,
    format: str | None = None,
    encoding: str | None = None,
    shard: tuple[int, int] | None = None,
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Convert recordings, skipping each output that is up to date with its input, the model and the options.

    Args:
        model: A model file, the result of `load_model`, or a recording or a directory of the target speaker.
        audio: Files and directories of audio or features.
        output: A file or a directory. It is a Kaldi data directory if an input is one, or if `id_prefix` is given.
        config: Nested settings, or the path of a YAML file.
        source: The name of the model's source speaker.
        target: The name of the output speaker, or the weights of a blend, as in {"anna": 0.7, "ben": 0.3}.
        readings: Other speakers' directories of the same sentences, by name, as extra inputs to a gplvm model.
        prosody: The target's directory of the same sentences, whose timing and F0 the output takes.
        contour: A text file of seconds and Hz for the output to follow, or a directory with one for each recording.
        segments: An RTTM, Audacity label or TextGrid file, or a directory with one for each recording. Only its time
            ranges are converted, and all other samples are copied.
        label: The label, or several, of the ranges to convert. For a TextGrid, it may be the name of a tier.
        channel: The number of the one channel to convert, from 1, or "each". By default, channels are mixed down.
        ids: As for `extract`.
        speaker: As for `extract`.
        id_prefix: The prefix of the output's Kaldi utterance and speaker ids.
        root: As for `extract`.
        raw: The format of headerless input.
        format: The output's format: wav, flac, ogg, mp3, aiff, raw, m4a, opus or npz; or mp4, mov, mkv or webm, which
            also get the input's other streams.
        encoding: The output's sample encoding: pcm16, pcm24, pcm32 or float. The default is pcm16, or the input's
            encoding with `segments` or `channel`.
        shard: As for `extract`.
        force: Whether to replace files that are not converted speech.
        jobs: The number of cores to use. By default, all.
        scheduler: The address of a Dask cluster. Its workers need no access to the files.
    """
    if label and segments is None:
        raise UsageError("--label needs --segments")
    loaded_model, model_paths, training_report = resolve_model(model, config, jobs)
    if readings and not loaded_model.any_direction:
        raise UsageError(f"--reading needs a gplvm model, but this model's back-end is {loaded_model.backend}")
    runner = BatchRunner.from_paths(
        audio,
        output,
        ids=ids,
        speaker=speaker,
        id_prefix=id_prefix,
        root=root,
        raw=raw,
        format=format,
        encoding=encoding,
    )
    plan = create_conversion_plan(
        loaded_model,
        config,
        source,
        target,
        has_prosody_reference=prosody is not None,
        has_f0_contour=contour is not None,
        outputs_features=runner.destination.format == "npz",
    )
    reject_incompatible_options(
        {
            "--segments": segments is not None,
            "--channel": channel is not None,
            "video output": runner.destination.copies_streams,
            "--match-tempo": plan.context.options.match_tempo,
            "--prosody-from": prosody is not None,
            "--reading": bool(readings),
            "--contour": contour is not None,
            "npz output": runner.destination.format == "npz",
        }
    )
    runner.inputs.channel = validate_channel(channel)
    shared_inputs = list(model_paths)
    if segments is not None:
        names = [recording.name for recording in runner.recordings]
        runner.inputs.time_ranges = read_selected_ranges(Path(segments), label, names)
        shared_inputs += filter(is_file, [Path(segments)])
    if prosody is not None:
        target_name = target if isinstance(target, str) else loaded_model.speakers[loaded_model.target_index].name
        runner.inputs.prosody_references = PairedRecordings.find(Path(prosody), runner.recordings, speaker=target_name)
    if contour is not None:
        runner.inputs.f0_contours = PairedRecordings.find(Path(contour), runner.recordings, CONTOUR_SUFFIXES)
    for name, path in (readings or {}).items():
        runner.inputs.parallel_utterances[loaded_model.get_speaker_index(name)] = PairedRecordings.find(
            Path(path), runner.recordings, speaker=name
        )
    processor = create_segment_processor(plan)
    report = runner.process_recordings(
        processor,
        "converted speech",
        Workers(jobs, scheduler),
        shard=shard,
        force=force,
        shared_inputs=shared_inputs,
        matches_loudness=runner.destination.format != "npz",
    )
    report.failures |= training_report.failures
    return report
