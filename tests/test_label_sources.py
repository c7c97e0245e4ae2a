"""Labels come from the right place, or a message names the key that settles it."""

import itertools
import json
import re

import pytest
from conftest import corpus_at, scored_at
from corpus_files import run_for_error, run_for_json, write_noise
from layout_writers import lines

from kws_jax.data.negatives import read_negatives
from kws_jax.data.utterance import SPLITS
from kws_jax.errors import UserError

SPEAKERS = "anna", "bob", "carl", "dora"


def write_clips(root, template, words=("no", "yes"), speakers=SPEAKERS, count=3):
    combinations = itertools.product(words, speakers, range(count))
    return write_noise(
        root, [template.format(word=w, speaker=s, index=i) for w, s, i in combinations]
    )


def list_utterances(corpus):
    return [utterance for split in SPLITS for utterance in corpus.splits[split]]


@pytest.mark.parametrize("name", ["checked.tsv", "results/out.tsv", "yes/out.tsv", "out.jsonl"])
def test_predictions_do_not_replace_directory_labels(tmp_path, name):
    write_clips(tmp_path, "{word}/{index}.wav")
    predictions = {tmp_path / "no/0.wav": "no", tmp_path / "no/1.wav": "yes"}
    predictions[tmp_path / "yes/0.wav"] = "yes"
    is_json = name.endswith("l")
    rows = [
        json.dumps({"path": str(p), "word": w}) if is_json else f"{p}\t{w}"
        for p, w in predictions.items()
    ]
    lines(tmp_path / name, rows)
    message = run_for_error("inspect", tmp_path)
    assert f"{name}:2" in message and "data.layout=word_folders" in message
    inspection = run_for_json("inspect", tmp_path, "--layout=word_folders")
    assert inspection["labels"] == {"no": 3, "yes": 3}


@pytest.mark.parametrize("truth", ["a.txt", "metadata.csv", "1/2/1-2.trans.txt"])
def test_predictions_do_not_replace_transcripts(tmp_path, truth):
    audio = "1/2/a.wav" if "trans" in truth else "a.wav"
    write_noise(tmp_path, [audio])
    saved = {"a.txt": ["right"], "metadata.csv": ["path,text", "a.wav,right"]}
    lines(tmp_path / truth, saved.get(truth, ["a RIGHT"]))
    lines(tmp_path / "out.jsonl", [json.dumps({"path": audio, "text": "rite"})])
    assert re.search(f"out.jsonl:1.*{truth}.*data.layout", run_for_error("inspect", tmp_path))


@pytest.mark.parametrize(
    ("template", "speakers"),
    [
        ("{word}_{speaker}_{index}.wav", SPEAKERS),
        ("recordings/{word}_{speaker}_{index}.wav", SPEAKERS),
        ("data/{speaker}/{word}_{speaker}_{index}.wav", ("01", "02", "03", "04")),
        ("{speaker}/{word}_{speaker}_{index}.wav", SPEAKERS),
        ("{speaker}/{word}/{index}.wav", SPEAKERS),
    ],
)
def test_a_message_gives_the_pattern_that_reads_the_labels(tmp_path, template, speakers):
    write_clips(tmp_path, template, speakers=speakers)
    pattern = re.findall(r"data\.pattern=(\S+?)[;,]?\s", run_for_error("inspect", tmp_path))[-1]
    utterances = list_utterances(corpus_at(tmp_path, for_keywords=True, pattern=pattern))
    assert len(utterances) == 24
    for utterance in utterances:
        name = template.format(
            word=utterance.label, speaker=utterance.speaker, index=utterance.audio.stem[-1]
        )
        assert utterance.audio == tmp_path / name


def test_a_pattern_adds_speakers_to_a_table(tmp_path):
    write_clips(tmp_path, "{speaker}/{word}{index}.wav")
    rows = (f"{path},{path.stem[:-1]}" for path in tmp_path.rglob("*.wav"))
    lines(tmp_path / "all.csv", ["path,label", *rows])
    corpus = corpus_at(tmp_path, for_keywords=True, pattern="{speaker}/*", test_speakers="Bob")
    assert {utterance.audio.parent.name for utterance in corpus.splits["test"]} == {"bob"}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{index}.wav", "needs one of"), ("{label}{speaker}", "between"), ("x{label}", "matches no")],
)
def test_a_useless_pattern_is_refused(tmp_path, pattern, message):
    write_noise(tmp_path, ["a.wav"])
    assert message in run_for_error("inspect", tmp_path, f"--pattern={pattern}")


@pytest.mark.parametrize("template", ["{}.wav", "train/{}.wav", "anna/{}.wav"])
def test_a_message_gives_the_suffix_that_reads_the_transcripts(tmp_path, template):
    for name in "ab":
        audio = write_noise(tmp_path, [template.format(name)]) / template.format(name)
        lines(audio.with_suffix(".mb.cleaned"), [f"text {name}"])
    assert "data.transcript_suffix=.mb.cleaned" in run_for_error("inspect", tmp_path)
    inspection = run_for_json("inspect", tmp_path, "--transcript-suffix=.mb.cleaned")
    assert (inspection["utterances"], inspection["characters"]["x"]) == (2, 2)


@pytest.mark.parametrize("name", ["audio/a.eaf", "audio/a.TextGrid", "cuts.jsonl.gz", "meta.json"])
def test_a_directory_is_no_label_beside_unread_annotations(tmp_path, name):
    lines(write_noise(tmp_path, ["audio/a.wav"]) / name, ["[]"])
    message = run_for_error("inspect", tmp_path)
    assert name.rpartition(".")[2].lower() in message and "data.layout" in message


def test_a_kaldi_recipes_audio_directories_are_no_labels(tmp_path):
    for split in "train", "test":
        write_noise(tmp_path, [f"audio/{split}/anna/{split}.wav"])
        lines(tmp_path / f"data/{split}/wav.scp", [f"u audio/{split}/anna/{split}.wav"])
        lines(tmp_path / f"data/{split}/text", ["u yes"])
    assert [u.word for u in scored_at(tmp_path, for_keywords=True)] == ["yes"]


@pytest.mark.parametrize(
    ("words", "speakers"),
    [(("no", "yes"), SPEAKERS), (("ja", "nee"), ("spk1", "spk2", "spk3", "spk4"))],
)
def test_a_words_subdirectories_are_speakers(tmp_path, words, speakers):
    write_clips(tmp_path, "{word}/{speaker}/{index}.wav", words, speakers)
    corpus = corpus_at(tmp_path, for_keywords=True)
    assert {utterance.label for utterance in list_utterances(corpus)} == set(words)
    assert sorted(name for split in SPLITS for name in corpus.list_speakers(split)) == list(
        speakers
    )


def test_split_lists_name_nested_clips_exactly(tmp_path):
    write_clips(tmp_path, "{word}/{speaker}/{index}.wav")
    lines(tmp_path / "testing_list.txt", ["yes/anna/0.wav"])
    assert [u.audio for u in scored_at(tmp_path, for_keywords=True)] == [
        tmp_path / "yes/anna/0.wav"
    ]


def test_words_beside_a_test_directory_are_the_training_split(tmp_path):
    write_clips(tmp_path, "{word}/{index}.wav", count=10)
    write_clips(tmp_path, "test/{word}/{index}.wav", count=2)
    sizes = [len(part) for part in corpus_at(tmp_path, for_keywords=True).splits.values()]
    assert sizes == [18, 2, 4]


@pytest.mark.parametrize(("words", "label"), [("", "jarvis"), ("Hey You", "Hey You")])
def test_one_words_clips_are_read_for_a_detector(tmp_path, words, label):
    root = write_clips(tmp_path / "jarvis", "{speaker}_{index}.wav")
    corpus = corpus_at(root, for_keywords=True, is_detector=True, words=words)
    assert [utterance.label for utterance in list_utterances(corpus)] == [label] * 12


@pytest.mark.parametrize("words", ["", "yes"])
def test_several_words_clips_are_not_taken_for_one(tmp_path, words):
    write_clips(tmp_path, "{word}_{speaker}_{index}.wav")
    with pytest.raises(UserError, match=r"data\.pattern"):
        corpus_at(tmp_path, for_keywords=True, is_detector=True, words=words)


def test_negatives_with_a_headerless_table_are_checked_for_keywords(tmp_path):
    write_noise(tmp_path, ["a.wav", "b.wav", "unlisted.wav"])
    lines(tmp_path / "metadata.csv", ["a.wav,hola,es", "b.wav,mesa,es"])
    negatives = read_negatives(str(tmp_path), ["Hola"], 16_000)
    assert [clip.utterance.audio.name for clip in negatives.clips] == ["b.wav"]
    assert negatives.with_keyword == 1 and "unlisted.wav" in negatives.notes[0]
