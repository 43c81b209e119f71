"""Reading RTTM, Audacity labels and TextGrids, and writing RTTM."""

import parselmouth
import pytest
from parselmouth.praat import call

from vctool.errors import UsageError
from vctool.storage.provenance import read_provenance
from vctool.storage.speaker_segments import (
    RTTM_KIND,
    SpeakerSegment,
    read_selected_ranges,
    read_speaker_segments,
    write_rttm,
)

RTTM = """;; a comment
SPKR-INFO talk 1 <NA> <NA> <NA> unknown Zoë <NA>
SPEAKER talk 1 4 1.5 <NA> <NA> Zoë <NA> <NA>
SPEAKER talk 1 0.5 1.5 <NA> <NA> Zoë 0.9 <NA>
SPEAKER talk 1 2 2 <NA> <NA> 2 <NA> <NA>
"""
AUDACITY = "0.500000\t2.000000\tZoë\n\\\t100.0\t3000.0\n2\t4\t2\n3\t3\tZoë\n4\t5\tzoë.\n4.5\t5.5\tZoe\u0308 \n"
EXPECTED_RANGES = [(0.5, 2.0), (4.0, 5.5)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [RTTM, AUDACITY, AUDACITY.replace(".", ",").replace("\n", "\r\n")])
def test_label_selects_ranges(tmp_path, text, encoding):
    path = tmp_path / "segments"
    path.write_text(text, encoding)
    assert read_selected_ranges(path, "Zoë", ["other"]) == {"other": EXPECTED_RANGES}
    assert read_selected_ranges(path, ["Zoë", "2"], ["other"]) == {"other": [(0.5, 5.5)]}


@pytest.mark.parametrize("command", ["Save as text file", "Save as short text file"])
def test_textgrid_is_selected_by_text_or_tier(tmp_path, command):
    grid = parselmouth.TextGrid(0, 6, ["events", "speaker", "Ben"], ["events"])
    call(grid, "Insert point", 1, 1.0, "Zoë")
    for seconds in (0.5, 2, 4, 5.5):
        call(grid, "Insert boundary", 2, seconds)
        call(grid, "Insert boundary", 3, seconds)
    for index in (2, 4):
        call(grid, "Set interval text", 2, index, "Zoë")
    call(grid, "Set interval text", 3, 3, 'he said "stop!"\n 12 times')
    path = tmp_path / "talk.TextGrid"
    call(grid, command, str(path))
    assert read_selected_ranges(path, "Zoë", ["talk"]) == {"talk": EXPECTED_RANGES}
    assert read_selected_ranges(path, "Ben", ["talk"]) == {"talk": [(2, 4)]}
    path.write_text(path.read_text("utf-16")[:-12], "utf-8")
    with pytest.raises(UsageError, match="not a complete TextGrid"):
        read_speaker_segments(path)


def test_several_recordings_are_matched_by_name(tmp_path):
    path = tmp_path / "all.rttm"
    write_rttm(path, [SpeakerSegment(0.5, 2, "anna", "part 1"), SpeakerSegment(1, 3, "ben", "b")])
    assert path.read_text().startswith("SPEAKER part_1 1 0.500 1.500 <NA> <NA> anna <NA> <NA>\n")
    assert read_provenance(path).kind == RTTM_KIND
    assert read_selected_ranges(path, "anna", ["x/part 1", "b", "c"]) == {"x/part 1": [(0.5, 2)], "b": []}
    (tmp_path / "b.txt").write_text("1\t2\t\n")
    assert read_selected_ranges(tmp_path, None, ["b", "c"]) == {"b": [(1, 2)]}
    with pytest.raises(UsageError, match="describes one recording"):
        read_selected_ranges(tmp_path / "b.txt", None, ["b", "c"])


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (RTTM, None, "several labels; choose with --label from 'Zoë', '2'"),
        (RTTM, "zoe", "no range has the label 'zoe'"),
        (RTTM + "SPEAKER talk 1 7", "Zoë", "but found: SPEAKER talk 1 7"),
        ("3\t2\ta", None, "is 3 to 2 s"),
        ("0:01\t0:02\ta", None, "but found: 0:01"),
        ("1\t1\tpoint", None, "no time range"),
        ("#VALUE!\t2\ta\n3\t4\ta", None, "but found: #VALUE!"),
        ("", None, "no time range"),
    ],
)
def test_invalid_selection_names_its_cause(tmp_path, text, label, message):
    path = tmp_path / "segments"
    path.write_text(text, "utf-8")
    with pytest.raises(UsageError, match=message):
        read_selected_ranges(path, label, ["talk"])
