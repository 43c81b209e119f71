from pathlib import Path

import pytest

from vctool.corpus.discovery import Recording
from vctool.evaluation.conclusion import draw_conclusions
from vctool.evaluation.scores import Evaluation, FileScore, System


def build_system(name, metrics):
    recording = Recording(Path("a.wav"), "a")
    files = {
        str(index): FileScore(recording, figures={key: values[index] for key, values in metrics.items()})
        for index in range(3)
    }
    return System(name, files)


LOW = (0.1, 0.2, 0.3)
NEAR_LOW = (0.2, 0.1, 0.31)
HIGH = (0.7, 0.81, 0.9)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"mcd_db": HIGH}, {"mcd_db": LOW}, "b is best, by MCD."),
        ({"mcd_db": HIGH, "naturalness": HIGH}, {"mcd_db": LOW, "naturalness": LOW}, "a is best, by naturalness."),
        ({"word_errors": HIGH, "naturalness": HIGH}, {"word_errors": LOW, "naturalness": LOW}, "b is best, by word"),
        (
            {"character_errors": LOW, "naturalness": LOW, "similarity": LOW},
            {"character_errors": NEAR_LOW, "naturalness": LOW, "similarity": HIGH},
            "No system won on character errors or naturalness. b is best, by similarity.",
        ),
        ({"mcd_db": LOW, "similarity": LOW}, {"mcd_db": HIGH, "similarity": LOW}, "There is no winner: a and b"),
    ],
)
def test_the_first_metric_with_a_significant_difference_decides(first, second, expected):
    evaluation = Evaluation([build_system("a", first), build_system("b", second)], None, None, [], {})
    assert draw_conclusions(evaluation)[0].startswith(expected)
