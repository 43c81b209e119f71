"""Assembling the rows of an evaluation from the judgements of single recordings."""

import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vctool.arrays import Array
from vctool.corpus.discovery import Recording
from vctool.errors import format_names
from vctool.evaluation.scores import FileScore, System
from vctool.evaluation.scoring import Judgement, Utterance
from vctool.evaluation.transcription import compute_character_error_rate, compute_word_error_rate, split_words
from vctool.pretrained.recogniser import Transcript

MIN_LOG_PROBABILITY = -0.7  # the mean for each token; clear speech is usually above -0.4
MAX_COMPRESSION_RATIO = 2.4  # Whisper's own test for a repetition loop, whose tokens have high probabilities
COMPRESSION_CHARACTER_COUNT = 500  # ordinary text compresses well if it is much longer

type Judgements = Mapping[Recording, Judgement]


def _get_reference_transcript(utterance: Utterance, judgements: Judgements) -> Transcript | None:
    """Return the transcript of the target's recording, or if there is no such recording, of the source's."""
    recording = utterance.reference or utterance.source
    return judgements[recording].transcript if recording and recording in judgements else None


def add_error_rates(row: System, utterances: Sequence[Utterance], judgements: Judgements, has_texts: bool) -> None:
    """Score the transcripts of `row`: against the true text if `has_texts`, else against the reference transcript."""
    for utterance in utterances:
        file = row.files.get(utterance.name)
        if not file or not (transcript := judgements[file.recording].transcript):
            continue
        file.hypothesis = transcript.text
        if has_texts:
            file.reference_text = utterance.text
        elif file.recording is not (utterance.reference or utterance.source):
            reference_transcript = _get_reference_transcript(utterance, judgements)
            file.reference_text = reference_transcript.text if reference_transcript else None
        if file.reference_text is not None:
            file.figures["character_errors"] = compute_character_error_rate(file.hypothesis, file.reference_text)
            if has_texts:
                file.figures["word_errors"] = compute_word_error_rate(file.hypothesis, file.reference_text)


def is_reliable(transcript: Transcript) -> bool:
    """Return False if `transcript` is empty or repetitive, or the recogniser had low confidence in it."""
    encoded = transcript.text[-COMPRESSION_CHARACTER_COUNT:].encode()
    return (
        bool(split_words(transcript.text))
        and transcript.mean_log_probability >= MIN_LOG_PROBABILITY
        and len(encoded) <= MAX_COMPRESSION_RATIO * len(zlib.compress(encoded))
    )


def list_transcript_warnings(utterances: Sequence[Utterance], judgements: Judgements) -> Iterator[str]:
    """Warn about reference transcripts that are unreliable."""
    names = [
        utterance.name
        for utterance in utterances
        if (transcript := _get_reference_transcript(utterance, judgements)) and not is_reliable(transcript)
    ]
    if names:
        yield (
            f"Whisper's transcript of the reference is unreliable for {len(names)} of {len(utterances)} sentences "
            f"({format_names(names, 3)}), and so are their character errors. Give the true text with --transcripts."
        )


def _compute_cosine(embedding: Array, centroid: Array) -> float:
    return float(embedding @ centroid / norm) if (norm := np.linalg.norm(centroid)) > 1e-3 else np.nan


def add_target_metrics(rows: Sequence[System], target: System, judgements: Judgements) -> None:
    """Add the metrics that compare each file of `rows` with all recordings of `target` together."""
    target_judgements = [judgements[file.recording] for file in target.files.values()]
    embeddings = [item.embedding for item in target_judgements if item.embedding is not None]
    embedding_sum = np.sum(embeddings, axis=0)

    def compute_gv_ratio(judgement: Judgement) -> float:
        """Variances are comparable only at the same bandwidth."""
        values = [item.log_variance for item in target_judgements if item.band_rate == judgement.band_rate]
        return float(np.exp(judgement.log_variance - np.array(values, float).mean())) if values else np.nan

    def add_metrics(file: FileScore, is_target: bool) -> None:
        judgement = judgements[file.recording]
        if judgement.embedding is not None:
            # A target recording is left out of its own centroid, which would otherwise raise its similarity.
            centroid = embedding_sum - judgement.embedding if is_target else embedding_sum
            file.figures["similarity"] = _compute_cosine(judgement.embedding, centroid)
        if judgement.log_variance is not None and not is_target:
            file.figures["gv_ratio"] = compute_gv_ratio(judgement)

    for row in [*rows, target]:
        for file in row.files.values():
            add_metrics(file, row is target)
