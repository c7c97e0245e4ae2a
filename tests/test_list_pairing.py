"""Each transcript is paired with the right file and span, or the list is refused."""

import json
import math

import pytest
from conftest import scored_at
from corpus_files import run_for_error, write_noise
from layout_writers import lines

from kws_jax.errors import UserError

EXPECTED_SPANS = [(0.5, 1.5), (3, 2)]


def read_pairs(path, **options):
    return [(utterance.audio.name, utterance.text) for utterance in scored_at(path, **options)]


def read_spans(path):
    return [(u.offset_seconds, u.duration_seconds) for u in scored_at(path)]


@pytest.mark.parametrize(
    "rows",
    [
        [",recording,text", "0,1.wav,one", "1,0.wav,zero"],
        [",take,text", "0,1,one", "1,0,zero"],
        ['"path","text"', '"0","1.wav","one"', '"1","0.wav","zero"'],
        ['"path","text"', '"0","1","one"', '"1","0","zero"'],
        ['"text","path"', '"0","one","1.wav"', '"1","zero","0.wav"'],
    ],
)
def test_row_numbers_are_not_recordings(tmp_path, rows):
    write_noise(tmp_path, ["0.wav", "1.wav"])
    assert read_pairs(lines(tmp_path / "all.csv", rows)) == [("1.wav", "one"), ("0.wav", "zero")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["number,take,text", "0,1,one", "1,0,zero"], '"number" and "take" name different'),
        (["path,text", "/old/anna/0.wav,a", "/old/bob/0.wav,a"], "both match .*0.wav by name"),
        (["path,text,von,bis", "0.wav,a,0,1", "0.wav,b,1,2"], "same span.*von, bis"),
        (["path,text,start", "0.wav,a,0", "0.wav,b,0.05"], '"start" has no matching "end"'),
        (
            ["path,text,start,stop", "0.wav,a,0,800", "0.wav,b,800,1600"],
            '"stop" is 800.*start_sample',
        ),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, rows, message):
    write_noise(tmp_path, ["0.wav", "1.wav"])
    with pytest.raises(UserError, match=message):
        scored_at(lines(tmp_path / "all.csv", rows))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize(
    ("names", "times"),
    [
        *(
            (names.split(","), [(0.5, 2), (3, 5)])
            for names in (
                "start,end",
                "begin,end",
                "start,stop",
                "onset,offset",
                "offset,end",
                "tmin,tmax",
                "Start (s),End (s)",
                "start_sec,end_sec",
                "Begin Time - ss.msec,End Time - ss.msec",
            )
        ),
        (["start", "duration"], [(0.5, 1.5), (3, 2)]),
        (["start", "end"], [("00:00:00.500", "00:00:02.000"), ("0:03", "0:05")]),
        (["start_ms", "End (ms)"], [(500, 2000), (3000, 5000)]),
        (["start_sample", "end_sample"], [(8000, 32_000), (48_000, 80_000)]),
    ],
    ids=str,
)
def test_time_columns_select_the_span(tmp_path, suffix, names, times):
    write_noise(tmp_path, ["talk.wav"], seconds=6)
    header = ["audio_filepath", "text", *names]
    rows = [["talk.wav", text, *pair] for text, pair in zip("ab", times, strict=True)]
    if suffix == ".csv":
        saved = [",".join(map(str, row)) for row in (header, *rows)]
    else:
        saved = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    assert read_spans(lines(tmp_path / f"all{suffix}", saved)) == EXPECTED_SPANS


def test_times_in_a_source_recording_do_not_cut_a_clip_again(tmp_path):
    write_noise(tmp_path, ["a.wav"], seconds=2)
    row = {"audio_filepath": "a.wav", "text": "a", "start": 120.5, "end": 122.5, "duration": 2}
    assert read_spans(lines(tmp_path / "all.jsonl", [json.dumps(row)])) == [(0, None)]


@pytest.mark.parametrize(
    ("name", "saved", "expected"),
    [
        ("a.TXT", ["0 46797 She had it."], [(0, None, "she had it")]),
        ("a.lab", ["0 1200000 she", "1200000 2900000 had"], [(0, None, "she had")]),
        (
            "a.txt",
            ["0.500000\t2.000000\tshe", "\\\t9.0\t99.0", "3,0\t5,0\thad"],
            [(0.5, 1.5, "she"), (3, 2, "had")],
        ),
        ("a.txt", ["3 7 1"], [(0, None, "3 7 1")]),
        ("a.txt", ["1990 2000 were good"], [(0, None, "1990 2000 were good")]),
    ],
)
def test_times_in_a_transcript_file_are_not_words(tmp_path, name, saved, expected):
    lines(write_noise(tmp_path, ["a.wav"], seconds=6) / name, saved)
    assert [(u.offset_seconds, u.duration_seconds, u.text) for u in scored_at(tmp_path)] == expected


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("all.jsonl", [json.dumps({"path": "a.wav", "text": math.nan, "speaker": math.nan})]),
        ("all.csv", ["path,text,speaker", "a.wav,NaN,NA"]),
    ],
)
def test_nan_is_a_missing_value(tmp_path, name, saved):
    (utterance,) = scored_at(lines(tmp_path / name, saved))
    assert (utterance.text, utterance.speaker) == ("", None)


def test_two_transcript_files_that_differ_are_refused(tmp_path):
    write_noise(tmp_path, ["a.wav"])
    lines(tmp_path / "a.txt", ["one"]), lines(tmp_path / "a.lab", ["two"])
    assert "data.transcript_suffix" in run_for_error("inspect", tmp_path)
    assert read_pairs(tmp_path, transcript_suffix=".lab") == [("a.wav", "two")]


def test_a_table_beside_its_audio_directory_is_read(tmp_path):
    write_noise(tmp_path, ["audio/1.wav"])
    table = lines(tmp_path / "meta/clips.csv", ["filename,category", "1.wav,dog"])
    for path in tmp_path, table.parent, table:
        (utterance,) = scored_at(path, for_keywords=True)
        assert (utterance.audio, utterance.label) == (tmp_path / "audio/1.wav", "dog")
