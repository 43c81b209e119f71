"""Finding the inputs of `evaluate`, and grouping their recordings by utterance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vctool.corpus.discovery import Recording, find_recordings, match_ids, pair_by_name, select_groups
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_names import derive_speaker_names
from vctool.corpus.speaker_selection import (
    normalise_speaker_names,
    prefer_speaker,
    require_speakers,
    select_one_speaker,
)
from vctool.errors import UsageError, VctoolError, format_names
from vctool.evaluation.scores import System
from vctool.evaluation.scoring import Utterance
from vctool.evaluation.transcripts import TranscriptEntry, match_transcripts, read_transcripts


@dataclass
class EvaluationInputs:
    system_paths: list[Path]
    reference_path: Path | None
    transcripts_path: Path | None
    selection: Selection
    outputs: list[list[Recording]]  # for each system
    references: list[Recording]
    sources: list[Recording]
    transcripts: list[TranscriptEntry]

    def has_parallel_references(self) -> bool:
        """Return whether the target's recordings are listed in pairs, or have the name of any output."""
        return bool(self.references) and (
            self.selection.pairs is not None or any(pair_by_name(outputs, self.references) for outputs in self.outputs)
        )

    def group_utterances(self, is_parallel: bool) -> tuple[list[System], list[Utterance]]:
        """Return an empty row for each system, and the selected utterances. Only if `is_parallel` are references used.

        An utterance is named after its reference, or else its source recording, or else its first output.
        """
        references = self.references if is_parallel else []
        pairs = self.selection.pairs
        source_references = pair_by_name(self.sources, references, pairs) if self.sources and references else {}
        reference_sources = {reference: source for source, reference in source_references.items()}
        systems = [System(name) for name in derive_speaker_names(self.system_paths)]
        utterances: dict[Recording | str, Utterance] = {}
        for system_index, outputs in enumerate(self.outputs):
            # Without references, `pairs` lists the source recording of each output.
            output_references = pair_by_name(outputs, references, pairs) if references else {}
            output_sources = pair_by_name(outputs, self.sources, None if references else pairs) if self.sources else {}
            partners = output_references if references else output_sources
            if (references or self.sources) and not partners:
                raise VctoolError(
                    f"{self.system_paths[system_index]}: no pairs: {self.reference_path if references else '--source'} "
                    f"has none of {format_names((output.name for output in outputs), 3)}"
                )
            groups = [[output, partners.get(output, output)] for output in outputs]
            for output in (outputs[index] for index in select_groups(groups, self.selection.ids)):
                if pairs is not None and output not in partners:
                    continue
                reference = output_references.get(output)
                source = reference_sources.get(reference) if reference else output_sources.get(output)
                utterance = Utterance((reference or source or output).name, reference, source)
                utterances.setdefault(reference or source or output.key, utterance).outputs[system_index] = output
            if not outputs[0].is_explicit_path:  # a single file is not a batch from which others could be missing
                expected = source_references.values() or references or self.sources
                systems[system_index].missing = self._list_missing_outputs(groups, expected)
        return systems, list(utterances.values())

    def _list_missing_outputs(self, groups: Sequence[Sequence[Recording]], expected: Iterable[Recording]) -> list[str]:
        """Return the ids, or else the listed pairs, or else the `expected` recordings, that are in none of `groups`."""
        ids = self.selection.ids
        if ids is None and self.selection.pairs is not None:
            ids = [source_name for source_name, _ in self.selection.pairs]
        if ids is None:
            present = {recording for group in groups for recording in group}
            return [recording.name for recording in expected if recording not in present]
        return [name for name, indices in match_ids(groups, ids).items() if not indices]

    def assign_texts(self, utterances: Sequence[Utterance]) -> None:
        """Set the true text of each utterance, by the name of its source or outputs, or else of its reference."""
        if self.transcripts_path is None:
            return
        reference_groups = [[item.reference] if item.reference else [] for item in utterances]
        output_groups = [[*item.outputs.values(), *filter(None, [item.source])] for item in utterances]
        texts = match_transcripts(self.transcripts_path, self.transcripts, output_groups)
        unmatched_groups = [[] if index in texts else group for index, group in enumerate(reference_groups)]
        texts |= match_transcripts(self.transcripts_path, self.transcripts, unmatched_groups)
        if not texts:
            raise UsageError(
                f"--transcripts {self.transcripts_path}: no text for {format_names((i.name for i in utterances), 3)}; "
                "expected a name and its text on each line, or a directory with NAME.txt for each recording"
            )
        for index, text in texts.items():
            utterances[index].text = text


def find_evaluation_inputs(
    system_paths: list[Path],
    reference_path: Path | None,
    source_path: Path | None,
    transcripts_path: Path | None,
    selection: Selection,
) -> EvaluationInputs:
    """Find the recordings of each system and of the selected speakers, and read the transcripts."""
    names = normalise_speaker_names(selection.speaker)
    has_target = reference_path is not None
    if len(names) > 1 + has_target:
        raise UsageError(f"--speaker: expected the source's name and then the target's, but got {format_names(names)}")
    source_name = names[0] if len(names) > has_target else None
    outputs = [find_recordings([path], outputs=True) for path in system_paths]
    references = find_recordings([reference_path]) if reference_path else []
    sources = find_recordings([source_path]) if source_path else []
    require_speakers(names, [*references, *sources, *(item for recordings in outputs for item in recordings)])
    if reference_path and (names or selection.pairs is None):
        references = select_one_speaker(reference_path, references, names[-1] if names else None, selection.ids)
    if source_path and (selection.pairs is None if has_target else source_name):
        sources = select_one_speaker(source_path, sources, source_name, selection.ids)
    return EvaluationInputs(
        system_paths,
        reference_path,
        transcripts_path,
        selection,
        outputs=[prefer_speaker(recordings, source_name) for recordings in outputs],
        references=references,
        sources=sources,
        transcripts=read_transcripts(transcripts_path) if transcripts_path else [],
    )
