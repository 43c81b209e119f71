from pathlib import Path

import pytest

from vctool.corpus.discovery import Recording
from vctool.errors import UsageError
from vctool.evaluation.transcription import compute_word_error_rate, split_words
from vctool.evaluation.transcripts import match_transcripts, read_transcripts

GROUPS = [[Recording(Path(f"{name}.wav"), name)] for name in ("s01", "s02")]
EXPECTED = {0: ["yes", "café"], 1: ["no"]}
TABLES = [
    ("text", "s01 Yes, café\ns02 No\n"),
    ("1-2.trans.txt", "s01 YES CAFÉ\r\ns02 NO\r\n"),
    ("a.tsv", 'client_id\tpath\tsentence\tvotes\nx\ts01.mp3\t"Yes, café\t2\ny\ts02.mp3\tNo\t1\n'),
    ("a.csv", 's01,"Yes,\ncafé"\ns02,No\n'),
    ("a.csv", "File name,Text\nwavs/s01.wav,Yes, café\n,\nwavs\\s02.wav,No\n"),
    ("a.csv", "Transcripts;\nText;ID\nYes, café;s01\nNo;s02\n"),
    ("metadata.csv", "s01|Y., café|Yes, café\ns02|No|No\n"),
]


def read_words(path):
    return {index: split_words(text) for index, text in match_transcripts(path, read_transcripts(path), GROUPS).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "content"), TABLES)
def test_every_table_format_gives_the_same_texts(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert read_words(tmp_path / name) == EXPECTED


def test_a_directory_has_tables_and_one_file_for_each_recording(tmp_path):
    (tmp_path / "chapter").mkdir()
    (tmp_path / "s01.txt").write_text("Yes,\ncafé\n", "utf-8")
    (tmp_path / "chapter/1-2.trans.txt").write_text("s02 NO\n")
    assert read_words(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"s01,anna,Yes\n", "3 columns"),
        (b"s01,Yes\ns01,No\n", "two different texts"),
        (b"s01,caf\xe9\n", "save it as UTF-8"),
        (b's01,"Yes\ns02,No\n', "invalid CSV"),
    ],
)
def test_an_ambiguous_table_is_rejected(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_words(tmp_path / "a.csv")


def test_word_errors_count_substitutions_deletions_and_insertions():
    assert compute_word_error_rate("It's a well-known fat, too", "its A well known fact") == pytest.approx(2 / 5)
    assert compute_word_error_rate("今天好", "今天很好。") == pytest.approx(1 / 4)
