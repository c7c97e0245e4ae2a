import itertools

import jiwer
import numpy as np
import pytest

from kws_jax.config import make_config
from kws_jax.data.text import CharacterSet
from kws_jax.tasks.ctc import CtcTask, row_losses
from kws_jax.tasks.error_rates import compute_error_rates, compute_mean_rate


def test_character_set_round_trips_and_never_uses_the_blank():
    characters = CharacterSet.learn(["ஆறு", "ba a"])
    assert characters.decode(characters.encode("ab ஆறு")) == "ab ஆறு"
    assert sorted(characters.encode(characters.characters)) == [1, 2, 3, 4, 5, 6]
    assert characters.encode("axb") == characters.encode("ab")


def random_texts(rng, count):
    words = ["a", "ab", "bốn", "ஆறு"]
    return [" ".join(rng.choice(words, rng.integers(1, 7))) for _ in range(count)]


def test_error_rates_match_jiwer(rng):
    references, hypotheses = random_texts(rng, 40), [*random_texts(rng, 39), ""]
    scores = compute_error_rates(references, hypotheses)
    assert scores["cer"] == pytest.approx(jiwer.cer(references, hypotheses))
    assert scores["wer"] == pytest.approx(jiwer.wer(references, hypotheses))
    assert scores["cer_interval"][0] < scores["cer"] < scores["cer_interval"][1]


def test_interval_matches_the_binomial_one():
    scores = compute_error_rates(["a"] * 400, ["b"] * 80 + ["a"] * 320)
    margin = 1.96 * (0.2 * 0.8 / 400) ** 0.5
    assert scores["cer_interval"] == pytest.approx([0.2 - margin, 0.2 + margin], abs=0.006)


def test_the_interval_of_a_mean_covers_the_spread_of_its_seeds():
    rate, interval = compute_mean_rate(
        [[("abcd", hypothesis)] * 50 for hypothesis in ("abcd", "abxx")]
    )
    assert (rate, interval) == (0.25, [0, 0.5])


@pytest.fixture(scope="module")
def task():
    return CtcTask.from_config(make_config(), {"x": " ab"})


def test_greedy_decoding_merges_repeats_but_not_across_a_blank(task):
    assert task.transcript(np.eye(4)[[1, 2, 2, 0, 2, 1, 0, 1, 3, 3, 0, 1]], 0) == "aa b"


def test_loss_matches_a_sum_over_all_paths(rng):
    logits = rng.normal(size=(2, 6, 3)).astype(np.float32)
    chances = np.exp(logits[0]) / np.exp(logits[0]).sum(-1, keepdims=True)
    likelihood = sum(
        chances[range(5), path].prod()
        for path in itertools.product(range(3), repeat=5)
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1, 2]
    )
    labels = np.array([[1, 1, 2, 0], [0, 0, 0, 0]])
    loss = row_losses(logits, np.array([5, 3]), labels, np.array([3, 0]))
    assert loss == pytest.approx([-np.log(likelihood), 0], rel=1e-5)
