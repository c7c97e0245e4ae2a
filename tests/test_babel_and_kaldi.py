import numpy as np
import pytest
from conftest import corpus_at, scored_at
from layout_writers import lines, sound

from kws_jax.config import make_config
from kws_jax.data.clips import Clip, load_clips
from kws_jax.data.layouts.kaldi_pipes import parse_entry
from kws_jax.data.text import TAG_UNITS
from kws_jax.errors import UserError
from kws_jax.tasks.ctc import CtcTask

NOISE = np.random.default_rng(0).normal(0, 0.1, 80_000)
CALL = """stray
[0.000]
<no-speech>
[1]
<hes> Habari za- *za* <sta> leo <breath> ~
[2.5]
[3.0]
(()) <foreign> <click> mgeni
[4.0]
<hes>
[5.0]
<male-to-female> b_c mgeni
leo <overlap>
[6.0]
leo
[5.5]
leo
"""


def write_pack(root, code=202):
    pack = root / f"babel{code}/conversational"
    lines(
        pack / "reference_materials/lexicon.txt",
        (f"{w}\tx" for w in ["habari", "za", "leo", "b_c"]),
    )
    for part, calls in ("training", range(10)), ("dev", [10]):
        for call in calls:
            stem = f"BABEL_OP2_{code}_{call:05}_20140101_120000_outLine"
            sound(
                pack / part / f"audio/{stem}.sph", np.roll(NOISE, call), rate=8000, subtype="ALAW"
            )
            lines(pack / part / f"transcription/{stem}.txt", [CALL])
    return pack


def test_babel_marks_and_stamps(tmp_path):
    write_pack(tmp_path)
    corpus = corpus_at(tmp_path)
    spelt = str.maketrans({unit: tag for tag, unit in TAG_UNITS.items()})
    found = [(u.offset_seconds, u.text, u.target.translate(spelt)) for u in corpus.splits["test"]]
    assert found == [
        (1, "habari za za leo", "<hes> habari za za leo <v-noise>"),
        (4, "", "<hes>"),
        (5, "b c leo", "b c <unk> leo <unk>"),
        (6, "leo", "leo"),
    ]
    clips, (problem,), *_ = load_clips(corpus.splits["test"])
    assert [clip.seconds for clip in clips] == [1.5, 1, 1]
    assert ".txt:15: " in str(problem) and "ends before it starts" in str(problem)
    assert any("22 segments of only noise" in note for note in corpus.notes)
    assert any("22 stretches of text" in note for note in corpus.notes)
    assert corpus.made_splits == {"dev": "by speaker"}


def test_a_tag_is_one_unit_in_training_and_nothing_in_a_score(tmp_path):
    write_pack(tmp_path)
    corpus, config = corpus_at(tmp_path), make_config()
    task = CtcTask.from_config(config, **CtcTask.learn(config, corpus))
    clip = Clip(utterance := corpus.splits["test"][0], 32_000, None)
    assert len(task.example(0, clip, config).labels) == len(utterance.text) + 4
    (characters,) = task.characters
    heard = f"hab{TAG_UNITS['<unk>']}ari za {TAG_UNITS['<hes>']} za leo"
    logits = 9 * np.eye(len(characters.characters) + 1)[list(characters.encode(heard))]
    outputs = np.pad(logits, [(0, 20), (0, 0)])[None, None], np.array([len(logits)])
    scores = task.score([([clip], outputs)], []).scores
    assert scores["cer"] == 0 and "ESPnet" in scores["text_policy"]
    assert task.joined([(0, task.prediction(outputs, 0))])["text"] == utterance.text


def test_babel_packs_and_languages(tmp_path):
    swahili, _ = write_pack(tmp_path), write_pack(tmp_path, 204)
    assert corpus_at(tmp_path).languages == ("swahili", "tamil")
    with pytest.raises(UserError, match="No list names a limited pack"):
        corpus_at(swahili, babel_pack="limited")
    stems = sorted(path.stem for path in swahili.glob("training/audio/*"))[:4]
    for pack in "limited", str(lines(tmp_path / "train.LimitedLP.list", stems)):
        splits = corpus_at(tmp_path, languages="swahili", babel_pack=pack).splits
        assert {u.audio.stem for u in splits["train"] + splits["dev"]} == set(stems)
        assert splits["test"] == scored_at(tmp_path, languages="swahili")


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("/a/my file.wav", ("/a/my file.wav", None, 0, None)),
        ("/x/sph2pipe -f wav -p -c 2 /a.sph |", ("/a.sph", 1, 0, None)),
        ("$KALDI/sph2pipe -f rif -t 1.5:4 a.sph|", ("a.sph", None, 1.5, 4)),
        (
            "ffmpeg -threads 1 -i a.m4a -ar 8000 -map_channel 0.0.1 -f wav pipe:1 |",
            ("a.m4a", 1, 0, None),
        ),
        ("ffmpeg -v error -ss 00:01.5 -i a.m4a -t 2 -ac 1 -f wav - |", ("a.m4a", None, 1.5, 3.5)),
        ('flac -cds "a b.flac" |', ("a b.flac", None, 0, None)),
        ("sox a.wav -r 8000 -c 1 -b 16 -t wav - downsample |", ("a.wav", None, 0, None)),
        ("sox -t wav a.wav -t wav - remix 2 trim 1 2 rate -v 16k |", ("a.wav", 1, 1, 3)),
        ("sph2pipe -c 2 a.sph | /bin/sox -R -t wav - -t wav - dither |", ("a.sph", 1, 0, None)),
    ],
)
def test_common_pipes_are_understood(line, entry):
    assert parse_entry(line) == entry


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ffmpeg -i a.m4a -af atempo=0.9 -f wav - |", "atempo"),
        ("ffmpeg -i a.m4a -i b.m4a -f wav - |", "-i"),
        ("mpg123 -w - a.mp3 |", "mpg123"),
        ("flac -cds a.flac | wav-reverberate - - |", "wav-reverberate"),
        ("sox a.wav -t wav - speed 0.9 |", "speed 0.9"),
        ("sox -m a.wav b.wav -t wav - |", "-m"),
        ("flac -cd --skip=100 a.flac |", "skip"),
        ("sox a.wav -t wav - ; touch {ran} |", ";"),
        ("sox '$(touch {ran})' -t wav - |", "touch"),
        ("sox 'a.wav |", "sox"),
        ("a.ark:17", "archive"),
    ],
)
def test_any_other_pipe_is_refused_by_name_and_not_run(tmp_path, line, named):
    lines(tmp_path / "wav.scp", [f"a {line.format(ran=tmp_path / 'ran')}"])
    lines(tmp_path / "text", ["a hello"])
    with pytest.raises(UserError, match=f"wav.scp:1: .*{named}"):
        scored_at(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_every_kaldi_utterance_is_listed(tmp_path):
    sound(tmp_path / "call.wav", np.stack([0 * NOISE, NOISE], 1), subtype="FLOAT")
    lines(tmp_path / "wav.scp", ["call call.wav"])
    segments = ["a call 4 -1 1", "b call 4 5.3", "c call 4 6", "d lost 0 1", "f call 0 1"]
    lines(tmp_path / "segments", segments)
    lines(tmp_path / "text", (f"{key}\t{key}" for key in "abcde"))
    clips, problems, *_ = load_clips(scored_at(tmp_path))
    assert [(c.utterance.text, c.seconds) for c in clips] == [("a", 1), ("b", 1), ("", 1)]
    np.testing.assert_allclose(clips[0].samples(), NOISE[-16_000:], atol=1e-7)
    for problem, cause in zip(problems, ["past", "not in wav.scp", "not in segments"], strict=True):
        assert cause in str(problem)
