"""Analysis and synthesis without a model: unchanged, or as simulated electrolarynx speech."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from vctool.audio.waveform import Audio, limit_peaks
from vctool.backends.electrolarynx.simulation import simulate_electrolarynx
from vctool.batch.report import PathLike, Report
from vctool.batch.runner import BatchRunner
from vctool.batch.workers import Workers
from vctool.config.loader import Settings, load_config, require_matching_settings
from vctool.config.schema import Config
from vctool.conversion.tasks import AuxiliaryInputs, SegmentProcessor, SegmentTask
from vctool.corpus.speaker_names import get_recording_speaker, resolve_profile_overrides
from vctool.corpus.speaker_selection import SpeakerNames, list_speakers
from vctool.errors import UsageError
from vctool.features.analysis import analyse_audio
from vctool.features.segments import AudioSource, Segment, split_blocks, split_features
from vctool.features.types import Features
from vctool.speakers.profile import (
    choose_analysis,
    find_profile,
    override_feature_profile,
    override_profile,
    select_corpus_rate,
)
from vctool.synthesis.vocoder import synthesise_audio

log = logging.getLogger(__name__)


@dataclass
class Resynthesiser:
    """The task functions of the `SegmentProcessor` for `resynthesise` and `simulate`."""

    config: Config
    simulates_electrolarynx: bool
    outputs_features: bool

    def create_tasks(self, recording: AudioSource | Features, auxiliary: AuxiliaryInputs) -> Iterator[SegmentTask]:
        if isinstance(recording, Features):
            return map(SegmentTask, split_features(recording))
        return map(SegmentTask, split_blocks(recording.blocks(), recording.rate))

    def process_task(self, task: SegmentTask) -> Segment:
        features = task.segment.content
        duration_ratio = 1.0
        if isinstance(features, Audio):
            analysis = choose_analysis(self.config.analysis, select_corpus_rate([features.rate]))
            features = analyse_audio(
                features, analysis, override_profile(find_profile([features]), self.config.profile)
            )
        else:
            require_matching_settings("analysis", self.config.analysis, features.analysis, "it")
            features = override_feature_profile(features, self.config.profile)
        if self.simulates_electrolarynx:
            features = simulate_electrolarynx(features, self.config.simulation)
            duration_ratio = self.config.simulation.slowdown
        return task.segment.replace_content(
            features if self.outputs_features else limit_peaks(synthesise_audio(features)), duration_ratio
        )


def _run_resynthesis(
    runner: BatchRunner, config: Settings, kind: str, shard: tuple[int, int] | None, force: bool, jobs: int | None
) -> Report:
    settings = load_config(config)
    if kind == "simulated speech" and settings.simulation.slowdown != 1 and runner.destination.copies_streams:
        raise UsageError(f"video output needs simulation.slowdown=1, but it is {settings.simulation.slowdown:g}")
    speakers = list(dict.fromkeys(map(get_recording_speaker, runner.recordings)))
    profiles = set(resolve_profile_overrides(settings, speakers, list_speakers(runner.all_recordings)))
    if len(profiles) > 1:
        raise UsageError("these speakers have different settings under `speakers`; give one speaker at a time")
    settings = msgspec.structs.replace(settings, profile=next(iter(profiles), settings.profile))
    resynthesiser = Resynthesiser(settings, kind == "simulated speech", runner.destination.format == "npz")
    processor = SegmentProcessor(resynthesiser.create_tasks, resynthesiser.process_task, (resynthesiser,))
    return runner.process_recordings(processor, kind, Workers(jobs), shard=shard, force=force)


def simulate(
    audio: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: Settings = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    id_prefix: str | None = None,
    root: PathLike | None = None,
    shard: tuple[int, int] | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Simulate electrolarynx speech with the `simulation` settings. The arguments are as for `convert`."""
    log.info("this speech is simulated: results on it say little about real devices")
    runner = BatchRunner.from_paths(audio, output, ids=ids, speaker=speaker, id_prefix=id_prefix, root=root)
    return _run_resynthesis(runner, config, "simulated speech", shard, force, jobs)


def resynthesise(
    audio: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: Settings = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    id_prefix: str | None = None,
    root: PathLike | None = None,
    shard: tuple[int, int] | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Analyse and synthesise without conversion. The arguments are as for `convert`."""
    runner = BatchRunner.from_paths(audio, output, ids=ids, speaker=speaker, id_prefix=id_prefix, root=root)
    return _run_resynthesis(runner, config, "resynthesised speech", shard, force, jobs)
