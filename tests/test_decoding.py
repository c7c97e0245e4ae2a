"""Beam search and alignment against sums over every path, and n-gram models against their laws."""

import collections
import gzip
import itertools
import math

import numpy as np
import pytest

from kws_jax.data.text import CharacterSet
from kws_jax.data.text_policy import TextPolicy
from kws_jax.decoding.beam import BeamSearch
from kws_jax.decoding.kneser_ney import estimate, tokenise
from kws_jax.decoding.ngram import END, START, UNKNOWN, read_arpa
from kws_jax.decoding.paths import align, greedy, timed_words
from kws_jax.decoding.scorers import Weights, make_scorer
from kws_jax.errors import UserError
from kws_jax.experiments.language_model import tune

CHARACTERS = CharacterSet(" ab")
ARPA = """\
A toolkit's greeting.

\\data\\
ngram 1=5
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.5\tMỘT\t-0.25
-2\tHAI
-3\tU.S.

\\2-grams:
-0.125\t<s> MỘT
-0.75\tMỘT HAI

\\end\\
"""


def sentences(rng, count):
    return [
        " ".join(rng.choice(["a", "ab", "ba", "bab"], rng.integers(1, 5))) for _ in range(count)
    ]


def collapsed(path):
    return tuple(label for label, _ in itertools.groupby(path) if label)


def every_path(logits):
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        yield path, logits[range(len(logits)), path].sum()


def sentence_score(model, tokens):
    context, total = (START,), 0
    for token in [*tokens, END]:
        context, score = model.advance(context, token)
        total += score
    return total


@pytest.mark.parametrize("unit", [None, "word", "character"])
@pytest.mark.parametrize("seed", range(6))
def test_a_wide_beam_finds_the_best_transcript_of_all(unit, seed, monkeypatch):
    for limit in "_LEAST_CHANCE", "_LEAST_SHARE":
        monkeypatch.setattr(f"kws_jax.decoding.beam.{limit}", 1e-12)
    rng = np.random.default_rng(seed)
    logits, weights = rng.normal(0, 1.5, (6, 4)), Weights(0.7, 1.2, 0.4)
    totals = collections.defaultdict(lambda: -np.inf)
    for path, score in every_path(logits):
        totals[collapsed(path)] = np.logaddexp(totals[collapsed(path)], score)
    search = BeamSearch(CHARACTERS, 4096)
    if unit:
        model = estimate(sentences(rng, 30), unit, 3)
        search = BeamSearch(CHARACTERS, 4096, make_scorer(model), weights)
        for labels in totals:
            tokens = tokenise(CHARACTERS.decode(labels), unit)
            unknown = sum(len(token) for token in tokens if token not in model.vocabulary)
            totals[labels] += (
                0.7 * sentence_score(model, tokens) + 1.2 * len(tokens) - 0.4 * unknown
            )
    assert tuple(search(logits)) == max(totals, key=totals.get)


@pytest.mark.parametrize("seed", range(4))
def test_alignment_is_the_best_path_that_spells_the_labels(seed):
    logits = np.random.default_rng(seed).normal(size=(6, 3))
    for labels in (), (1,), (2, 2, 1), (1, 2, 1, 2, 1, 2), tuple(greedy(logits)):
        spelling = [item for item in every_path(logits) if collapsed(item[0]) == labels]
        found = [labels[place] if place >= 0 else 0 for place in align(logits, labels)]
        assert tuple(found) == max(spelling, key=lambda item: item[1])[0]


def test_words_span_their_characters_frames():
    logits = np.eye(4)[[1, 0, 2, 2, 0, 3, 1, 0, 1, 0, 3, 0]]
    assert timed_words(logits, greedy(logits), CHARACTERS) == [("ab", 2, 5), ("b", 10, 10)]
    assert timed_words(logits[:2], [], CHARACTERS) == []


@pytest.mark.parametrize(
    ("unit", "order", "count"), [("word", 3, 200), ("character", 6, 200), ("word", 5, 1)]
)
def test_every_context_has_a_whole_distribution_and_survives_its_file(
    unit, order, count, rng, tmp_path
):
    (tmp_path / "lm.arpa").write_text(estimate(sentences(rng, count), unit, order).arpa())
    model = read_arpa(tmp_path / "lm.arpa")
    for text in sentences(rng, 10):
        context = (START,)
        for token in tokenise(text + " x", unit):
            scores = [model.advance(context, t)[1] for t in [*model.vocabulary, END, UNKNOWN]]
            assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)
            context, _ = model.advance(context, token)


def test_kneser_ney_matches_a_calculation_by_hand():
    model = estimate(["x y", "x y", "z y"], "word", 2)
    # x, z and </s> each follow one token and y two, so 2.5 of 5 is spread over 5 tokens.
    unigram = (2 - 1) / 5 + 0.5 / 5
    assert math.exp(model.advance((), "y")[1]) == pytest.approx(unigram)
    # The bigrams occur 1, 1, 2, 2 and 3 times, so a count of 2 loses 2 - 3/3 * 1/2.
    assert math.exp(model.advance(("x",), "y")[1]) == pytest.approx(0.25 + 0.75 * unigram)


def import_arpa(path, characters=" ab"):
    return read_arpa(
        path, lambda token: TextPolicy().normalize_token(token, characters), characters
    )


def write_character_arpa(path, separator):
    unigrams = "".join(f"-0.6\t{token}\n" for token in ("<s>", "</s>", separator, "a", "B"))
    path.write_text(
        f"\\data\\\nngram 1=5\nngram 2=1\n\\1-grams:\n{unigrams}"
        f"\\2-grams:\n-0.01\ta {separator}\n\\end\\\n",
        "utf-8",
    )
    return path


@pytest.mark.parametrize("separator", ["|", "▁", "<sp>", "<SPACE>"])
def test_other_toolkits_word_separators_are_the_space(separator, tmp_path):
    model = import_arpa(write_character_arpa(tmp_path / "lm.arpa", separator))
    assert (model.unit, model.dropped_count) == ("character", 0)
    assert model.advance(("a",), "<space>")[1] == pytest.approx(-0.01 * math.log(10))


def test_a_bar_that_is_a_letter_is_not_the_space(tmp_path):
    model = import_arpa(write_character_arpa(tmp_path / "lm.arpa", "|"), characters=" ab|")
    assert set(model.vocabulary) == {"a", "b", "|"}


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("lm.arpa", ARPA.encode()),
        ("lm.ARPA.GZ", gzip.compress(ARPA.encode())),
        ("lm.txt", ARPA.replace("\n", "\r\n").replace("\t", "  ").encode("utf-8-sig")),
        ("lm.arpa", ARPA.lower().replace("ộ", "o\u0323\u0302").encode()),
    ],
    ids=["plain", "gzip", "windows", "decomposed"],
)
def test_a_standard_arpa_file_is_scored_by_backing_off(name, saved, tmp_path):
    (tmp_path / name).write_bytes(saved)
    model = import_arpa(tmp_path / name)
    assert model.dropped_count == 1
    assert (model.unit, model.order, set(model.vocabulary)) == ("word", 2, {"một", "hai"})
    cases = {"một hai": -0.125 - 0.75 - 1, "hai một": -0.5 - 2 - 0.5 - 0.25 - 1, "ba": -0.5 - 2 - 1}
    for text, expected in cases.items():
        assert sentence_score(model, text.split()) == pytest.approx(expected * math.log(10))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "not an ARPA file"),
        (ARPA.encode("utf-16"), "not an ARPA file in UTF-8"),
        (ARPA.replace("Ộ", "Ô").encode("latin-1"), "not UTF-8"),
        (ARPA[:-22].encode(), "cut short"),
        (ARPA.replace("-2\t", "nan\t").encode(), ":11: this is not a line of 1-grams"),
        (ARPA.replace("2=2", "2=900000000").encode(), "prune it"),
    ],
    ids=range(6),
)
def test_a_bad_arpa_file_is_refused_with_its_cause(saved, message, tmp_path):
    (tmp_path / "lm.arpa").write_bytes(saved)
    with pytest.raises(UserError, match=message):
        read_arpa(tmp_path / "lm.arpa")


@pytest.mark.parametrize("unit", ["word", "character"])
def test_tuning_uses_a_good_model_and_is_not_misled_by_a_wrong_one(unit, rng):
    said = "ab ba ab"
    path = [label for c in said for label in (CHARACTERS.encode(c)[0], 0)]
    dev = [(4 * np.eye(4)[path] + rng.normal(0, 1.6, (16, 4)), said) for _ in range(12)]
    alone = sum(CHARACTERS.decode(BeamSearch(CHARACTERS)(logits)) != said for logits, _ in dev)
    good, wrong = (tune(estimate([t] * 20, unit, 4), CHARACTERS, dev) for t in (said, "bbb aaa"))
    assert alone > 2 and good.edits == 0
    assert wrong.search.weights.model < good.search.weights.model
