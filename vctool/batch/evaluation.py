"""Running `evaluate` on worker processes: first the acoustic comparison, and then the models that judge each file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vctool.batch.evaluation_inputs import EvaluationInputs
from vctool.batch.report import Report, show_progress
from vctool.batch.workers import Workers
from vctool.corpus.discovery import Recording
from vctool.errors import UsageError, VctoolError
from vctool.evaluation.rows import add_error_rates, add_target_metrics, list_transcript_warnings
from vctool.evaluation.scores import Evaluation, FileScore, System
from vctool.evaluation.scoring import Judge, Judgement, Utterance, compare_utterances
from vctool.evaluation.validation import (
    find_mismatched_files,
    find_overall_mismatch,
    flag_training_files,
    have_other_text,
    list_warnings,
)

log = logging.getLogger(__name__)
SOURCE_ROW_NAME = "unconverted"
TARGET_ROW_NAME = "target speaker"
UTTERANCES_PER_TASK = 8  # within a task, each reference is analysed once and also serves as a mismatched sentence
MAX_TARGET_RECORDINGS = 20  # how many represent a target who recorded other sentences


@dataclass
class EvaluationRun:
    """One attempt to score the inputs, with the target's recordings either paired with the outputs or not."""

    inputs: EvaluationInputs
    judge: Judge
    workers: Workers
    is_parallel: bool
    report: Report = field(default_factory=Report)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        inputs = self.inputs
        self.systems, self.utterances = inputs.group_utterances(self.is_parallel)
        inputs.assign_texts(self.utterances)
        self.target = System(TARGET_ROW_NAME)
        self.rows = list(self.systems)
        # The source has no row if its only metric would be the error rate against its own transcript.
        if inputs.sources and (inputs.references or not self.needs_reference):
            self.rows.append(System(SOURCE_ROW_NAME))
            for utterance in self.utterances:
                if utterance.source:
                    utterance.outputs[len(self.systems)] = utterance.source

    @property
    def needs_reference(self) -> bool:
        """Whether no requested metric applies to an output alone."""
        return not (self.judge.is_perceptual or self.inputs.transcripts_path)

    def _fail_outputs(self, utterance: Utterance, message: str) -> None:
        for index, output in utterance.outputs.items():
            if index < len(self.systems):
                self.report.add_failure(output.location, VctoolError(message))

    def compare_with_references(self) -> None:
        """Add the acoustic metrics of each utterance that has a reference."""
        paired = [(item.reference, item) for item in self.utterances if item.reference]
        paired.sort(key=lambda pair: (pair[0].path, pair[0].name))
        tasks = []
        for start in range(0, len(paired), UTTERANCES_PER_TASK):
            chunk = paired[start : start + UTTERANCES_PER_TASK]
            mismatched = paired[start - 1][0] if len(paired) > 1 else None
            tasks.append((chunk, (mismatched, [utterance for _, utterance in chunk])))
        for chunk, result in show_progress(self.workers.map(compare_utterances, tasks), len(tasks), "evaluate"):
            if isinstance(result, VctoolError):
                for reference, _ in chunk:
                    self.report.add_failure(reference.location, result)
                continue
            for (reference, utterance), comparison in zip(chunk, result, strict=True):
                for path, error in comparison.errors.items():
                    self.report.add_failure(path, error)
                for index, score in comparison.scores.items():
                    self.rows[index].files[utterance.name] = score
                if comparison.scores:
                    figures = {"pause_db": comparison.reference_pause_db}
                    self.target.files[utterance.name] = FileScore(reference, figures=figures)

    def reject_mismatched_files(self) -> None:
        for row in self.rows:
            if file := find_overall_mismatch(row):
                raise VctoolError(
                    f"{row.name}: these do not seem to be the same sentences as the references, such as "
                    f"{file.converted} and {file.reference}; match them with --pairs, or evaluate this directory "
                    "alone with --perceptual, --transcripts, or --words and --source"
                )
            for name in find_mismatched_files(row):
                file = row.files.pop(name)
                message = f"it does not seem to be the same sentence as {file.reference}"
                self.report.add_failure(file.converted, VctoolError(message))

    def add_unpaired_files(self) -> None:
        """Add the outputs that have no reference, or fail them if no requested metric applies."""
        inputs = self.inputs
        for utterance in (item for item in self.utterances if not item.reference):
            if self.needs_reference and self.is_parallel:
                self._fail_outputs(utterance, f"no reference for it in {inputs.reference_path}")
            elif self.judge.transcriber and not (inputs.transcripts_path or utterance.source):
                self._fail_outputs(utterance, "--words: no recording of the same sentence by the target or in --source")
            else:
                for index, output in utterance.outputs.items():
                    self.rows[index].files[utterance.name] = FileScore(output)
        if not self.is_parallel:
            self.target.files = {item.name: FileScore(item) for item in inputs.references[-MAX_TARGET_RECORDINGS:]}

    def _collect_judgements(self, utterances: Sequence[Utterance]) -> dict[Recording, Judgement]:
        judge = replace(self.judge, has_statistics=bool(self.inputs.references) and not self.is_parallel)
        if not self.is_parallel:
            utterances = [*utterances, *(Utterance(name, file.recording) for name, file in self.target.files.items())]
        judgements: dict[Recording, Judgement] = {}
        results = self.workers.map(judge.judge_utterance, ((item, item) for item in utterances))
        for utterance, result in show_progress(results, len(utterances), "judge"):
            for recording in utterance.recordings:
                judgement = result if isinstance(result, VctoolError) else result[recording]
                if isinstance(judgement, VctoolError):
                    self.report.add_failure(recording.location, judgement)
                else:
                    judgements.setdefault(recording, judgement)
        return judgements

    def judge_files(self) -> None:
        """Add the metrics that need no parallel reference."""
        has_texts = self.inputs.transcripts_path is not None
        utterances = [item for item in self.utterances if any(item.name in row.files for row in self.systems)]
        judgements = self._collect_judgements(utterances)
        for row in [*self.rows, self.target]:
            row.files = {name: file for name, file in row.files.items() if file.recording in judgements}
            for file in row.files.values():
                file.figures |= judgements[file.recording].figures
        if self.target.files:
            add_target_metrics(self.rows, self.target, judgements)
        if not self.judge.transcriber:
            return
        for row in [*self.rows, self.target] if self.is_parallel else self.rows:
            add_error_rates(row, utterances, judgements, has_texts)
        if not has_texts:
            self.warnings += list_transcript_warnings(utterances, judgements)
        for utterance in utterances:
            if has_texts and utterance.text is None:
                self._fail_outputs(utterance, f"no text for it in {self.inputs.transcripts_path}")

    def build_evaluation(self) -> Evaluation:
        for row in self.rows:
            self.report.raise_if_empty(
                row.files, f"{row.name}: no file has a reference in {self.inputs.reference_path}"
            )
        for utterance in self.utterances:
            if utterance.source and utterance.source.location not in self.report.failures:
                for system in (system for system in self.systems if utterance.name in system.files):
                    system.files[utterance.name].source_recording = utterance.source
        if self.inputs.references and not self.is_parallel:
            self.report.raise_if_empty(self.target.files, f"{self.inputs.reference_path}: no usable recording")
        source = self.rows[-1] if len(self.rows) > len(self.systems) else None
        return Evaluation(self.systems, source, self.target if self.target.files else None, [], self.report.failures)


def _describe_judges(judge: Judge) -> list[str]:
    notes = [f"Error rates are model-judged, by whisper-{judge.transcriber.size}."] if judge.transcriber else []
    if judge.is_perceptual:
        notes.append("Naturalness and similarity are model-judged, by Distill-MOS and Resemblyzer.")
    return notes


def run_evaluation(
    inputs: EvaluationInputs, judge: Judge, training_digests: Sequence[str], workers: Workers, report: Report
) -> Evaluation:
    """Score `inputs` with every metric that applies. `report` has the failures so far, such as unreadable pipes."""

    def start_run(is_parallel: bool) -> EvaluationRun:
        return EvaluationRun(inputs, judge, workers, is_parallel, Report(failures=dict(report.failures)))

    has_models = bool(judge.transcriber or judge.is_perceptual)
    run = start_run(inputs.has_parallel_references())
    if run.is_parallel:
        run.compare_with_references()
    if run.is_parallel and inputs.selection.pairs is None:  # listed pairs are trusted
        if has_models and have_other_text(run.rows):
            run = start_run(is_parallel=False)
        else:
            run.reject_mismatched_files()
    if not run.is_parallel and judge.transcriber and not (inputs.transcripts_path or inputs.sources):
        raise UsageError("--words: no recording by the target matches these sentences; add --source or --transcripts")
    run.add_unpaired_files()
    if has_models or not run.is_parallel:
        run.judge_files()
    evaluation = run.build_evaluation()
    flag_training_files(evaluation, training_digests)
    warnings = [*list_warnings(evaluation), *run.warnings]
    if inputs.references and not run.is_parallel:
        warnings.append(
            "The target recorded other sentences, so MCD and the other frame-aligned metrics do not apply. "
            "If they are the same sentences under other names, match them with --pairs."
        )
    for warning in warnings:
        log.warning("%s", warning)
    evaluation.notes = warnings + _describe_judges(judge)
    return evaluation
