"""Tables as people save them."""

import csv
import io
import json
import unicodedata

import pytest
from conftest import scored_at

from kws_jax.data.text import MAX_LINE_CHARACTERS
from kws_jax.data.text_policy import extract_words
from kws_jax.errors import UserError

CLEAN = "path,text\nwavs/một.wav,Một hai\nwavs/b.wav,ba bốn\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "wavs").mkdir()
    for name in unicodedata.normalize("NFD", "một.wav"), "b.WAV":
        (tmp_path / "wavs" / name).touch()

    def read(saved, name="metadata.csv", **options):
        (tmp_path / name).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return scored_at(tmp_path, **options)

    return read


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=,\nMy words, and more,\n,,\n" + CLEAN + ",\n",
        CLEAN.replace("path,text", " FILE NAME , Transcript"),
        CLEAN.replace("path,text", "Which clip,Sentence"),
        CLEAN.replace("path,text\n", ""),
        CLEAN.replace("path,text", "My words"),
        CLEAN.replace("\nwavs/b", "\npath,text\nwavs/b"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + "Total,\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("wavs/", "D:\\old\\wavs\\"),
        CLEAN.replace("wavs/", "").replace(".wav", ""),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("Một hai", '"Một hai'),
        CLEAN.replace("Một hai", '"Một hai').replace("bốn", 'bốn"'),
        CLEAN.replace("Một hai", '"Một," hai'),
        CLEAN.replace("Một hai", '"""Một"",\nhai"'),
        CLEAN.replace("Một hai", "Một, hai"),
        ',text,path\n,"Một\nhai",wavs/một.wav\n,ba bốn,wavs/b.wav\n',
        "một,Một 2,Một hai\nb,ba bốn\n",
    ],
)
def test_each_way_of_saving_gives_the_same_rows(read, saved, separator):
    utterances = read(saved.replace(",", separator))
    assert [extract_words(u.text) for u in utterances] == ["một hai", "ba bốn"]
    assert all(u.audio.is_file() for u in utterances)


def test_whatever_a_csv_writer_saves_is_read_back(read, rng):
    for _ in range(100):
        texts = ["".join(rng.choice([*'xy ,;|"\n\t'], 12)) for _ in range(5)]
        saved = io.StringIO()
        rows = [(text, f"{index}.wav", "x") for index, text in enumerate(texts)]
        order = rng.permutation(3)
        writer = csv.writer(saved, delimiter=rng.choice([*",;|\t"]), quoting=int(rng.integers(2)))
        writer.writerows([row[i] for i in order] for row in [("text", "path", "note"), *rows])
        utterances = read(saved.getvalue(), text_policy="verbatim")
        assert [extract_words(u.text) for u in utterances] == list(map(extract_words, texts))


def test_times_count_only_beside_a_start(read):
    (whole,) = read("path;duration;text\nb.wav;1500;a\n")
    (part,) = read("path;Start time;End time;text\nb.wav;1,5;2,25;a\n")
    assert [(u.offset_seconds, u.duration_seconds) for u in (whole, part)] == [
        (0, None),
        (1.5, 0.75),
    ]


def test_a_missing_recording_is_not_taken_for_a_namesake_or_a_title(read, tmp_path):
    assert [u.audio.is_file() for u in read("a1|one\nb|two\n")] == [False, True]
    assert not read("path,text\nother/b.wav,a\n")[0].audio.exists()
    (tmp_path / "metadata.csv").unlink()
    (tmp_path / "wavs").rename(tmp_path / "train")
    assert not read("path,text\nb.wav,a\n", "test.csv")[0].audio.exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (
            CLEAN.replace("Một", "é").encode("cp1252", "replace"),
            r"metadata\.csv is not UTF-8.*save",
        ),
        (b"\0".join(bytes([c]) for c in b"path,text\nb.wav,a\n"), "not UTF-8"),
        (
            CLEAN.replace("path,text", "Datei,Sprecher"),
            r"which column holds what \(Datei, Sprecher",
        ),
        ("b.wav|anna|good morning\n", "give it a header row"),
        ("path,text,speaker\nb.wav,one, two,anna\n", r"csv:2: the row has 4 cells, not 3"),
        ("path,text\nb.wav,a\n,b\n", "csv:3: no recording is named"),
        ("path,text,set\nb.wav,a,train\nc.wav,b,spare\n", "csv:3: the split 'spare'"),
        (CLEAN + "a" * (MAX_LINE_CHARACTERS + 1), "csv:4: the line is over the limit"),
    ],
    ids=range(8),
)
def test_an_unclear_table_names_the_cause(read, saved, message):
    with pytest.raises(UserError, match=message):
        read(saved)


def test_a_name_in_two_folders_is_refused(read, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.wav").touch()
    with pytest.raises(UserError, match=r"csv:2: b.wav could be .*more.* or .*wavs"):
        read("path,text\nb.wav,a\n")


@pytest.mark.parametrize(("corpus_version", "expected"), [(2, "2"), (1, "2.0")])
def test_a_speaker_written_as_a_float_equals_the_integer(read, corpus_version, expected):
    table = "path,text,speaker\nwavs/một.wav,hai,2\nwavs/b.wav,ba,2.0\n"
    utterances = read(table, corpus_version=corpus_version)
    assert [utterance.speaker for utterance in utterances] == ["2", expected]


def test_a_manifest_saved_as_a_json_array_is_refused_with_the_cause(read):
    rows = [{"audio_filepath": "wavs/b.wav", "text": "ba"}]
    with pytest.raises(UserError, match=r"manifest.json:1: .*one JSON object on each line"):
        read(json.dumps(rows, indent=2), "manifest.json")
