"""The `evaluate` stage: its arguments and its output files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vctool.batch.evaluation import run_evaluation
from vctool.batch.evaluation_inputs import find_evaluation_inputs
from vctool.batch.inputs import read_excerpt
from vctool.batch.pipes import buffer_pipes
from vctool.batch.report import PathLike, Report, normalise_paths
from vctool.batch.workers import Workers
from vctool.conversion.model import load_model
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_selection import SpeakerNames
from vctool.errors import UsageError
from vctool.evaluation.scores import Evaluation
from vctool.evaluation.scoring import Judge
from vctool.evaluation.tables import format_per_file_csv, format_per_file_json
from vctool.evaluation.transcription import Transcriber
from vctool.storage.provenance import OutputProvenance, check_overwrite, write_page, write_with_sidecar

PER_FILE_FORMATTERS = {".csv": format_per_file_csv, ".json": format_per_file_json}


def _list_paths(*paths: PathLike | None) -> list[Path]:
    return [Path(path) for path in paths if path is not None]


def evaluate(
    converted: PathLike | Iterable[PathLike],
    reference: PathLike | None = None,
    *,
    perceptual: bool = False,
    transcripts: PathLike | None = None,
    words: bool = False,
    whisper: str = "base",
    language: str | None = None,
    source: PathLike | None = None,
    model: PathLike | None = None,
    report: PathLike | None = None,
    per_file: PathLike | None = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    pairs: Sequence[tuple[str, str]] | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Evaluation:
    """Score each directory or file in `converted`, of audio or features, against the target's speech in `reference`.

    If the target recorded other sentences, or there is no `reference`, the metrics that still apply are returned.

    `perceptual` adds `naturalness` and `similarity`. `transcripts` is a table or directory of the true text, and adds
    `word_errors` and `character_errors`. Without it, `words` adds `character_errors` against the recogniser's
    transcript of the reference, or else of the source. `whisper` is the recogniser's size, and `language` overrides
    its language detection.

    `source` adds a row for the unconverted speech. `report` is an HTML page to write, which also describes `model`.
    `per_file` is a .csv or .json file to write. `force` lets them replace files that `evaluate` did not write.
    `ids` and `pairs` are as for `align`. `speaker` selects from Kaldi data directories: its first name is the source
    speaker's, and its last the target's. `jobs` is the number of worker processes.
    """
    system_paths = normalise_paths(converted)
    speaker_paths = _list_paths(reference, source)
    has_transcripts = transcripts is not None
    if not system_paths or not (reference is not None or perceptual or has_transcripts or (words and source)):
        raise UsageError(
            "give the converted speech and then the target's recordings, "
            "or use --perceptual, --transcripts, or --words with --source"
        )
    if pairs is not None and not speaker_paths:
        raise UsageError("--pairs needs the target's recordings or --source")
    if language and not (words or has_transcripts):
        raise UsageError(f"--language {language}: it needs --words or --transcripts")
    if per_file is not None and Path(per_file).suffix.lower() not in PER_FILE_FORMATTERS:
        raise UsageError(f"--per-file {per_file}: expected a name that ends in .csv or .json")
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report {report}: the name must end in .html")
    input_paths = [*system_paths, *speaker_paths, *_list_paths(model, transcripts)]
    for kind, path in (("report", report), ("scores", per_file)):
        check_overwrite(kind, _list_paths(path), inputs=input_paths, force=force)
    loaded_model = None if model is None else load_model(Path(model))
    judge = Judge(Transcriber(whisper, language) if words or has_transcripts else None, perceptual)
    judge.load_models()

    batch_report = Report()
    with buffer_pipes([*system_paths, *speaker_paths], batch_report) as paths:
        inputs = find_evaluation_inputs(
            paths[: len(system_paths)],
            None if reference is None else paths[len(system_paths)],
            None if source is None else paths[-1],
            None if transcripts is None else Path(transcripts),
            Selection(ids, pairs, speaker=speaker),
        )
        training_digests = loaded_model.training.sentences if loaded_model else []
        evaluation = run_evaluation(inputs, judge, training_digests, Workers(jobs), batch_report)
        if per_file is not None:
            with write_with_sidecar(Path(per_file), OutputProvenance("scores")) as handle:
                handle.write(PER_FILE_FORMATTERS[Path(per_file).suffix.lower()](evaluation).encode(errors="replace"))
        if report is not None:
            from vctool.evaluation.report import render_report  # Matplotlib is slow to import

            write_page(Path(report), "report", render_report(evaluation, loaded_model, read_excerpt))
    return evaluation
