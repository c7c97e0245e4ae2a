"""Accuracy against independent scorers, and the tables and figures made from it."""

import csv
import io
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from kws_jax.report.keyword_figures import draw_confusions, most_confused_pairs
from kws_jax.report.svg import save_svg
from kws_jax.report.tables import Table
from kws_jax.tasks.accuracy import accuracy_scores


@pytest.mark.parametrize("share_right", [0, 0.7, 1])
def test_scores_match_scikit_learn_and_scipy(share_right, rng):
    words = list("abcde")
    said = rng.choice(words[:4], 200)
    predicted = np.where(rng.uniform(size=200) < share_right, said, rng.choice(words[1:], 200))
    scores = accuracy_scores(zip(said, predicted, strict=True), words)
    right = int((said == predicted).sum())
    assert scores["accuracy"] == right / 200
    interval = binomtest(right, 200).proportion_ci(method="wilson")
    assert scores["accuracy_interval"] == pytest.approx(list(interval))
    expected = precision_recall_fscore_support(
        said, predicted, labels=words, average=None, zero_division=np.nan
    )
    for name, column in ("precision", 0), ("recall", 1), ("count", 3):
        ours = np.array([scores["words"][word][name] for word in words], float)
        np.testing.assert_allclose(ours, expected[column])
    matrix = confusion_matrix(said, predicted, labels=words) * (1 - np.eye(5))
    assert {(c["said"], c["predicted"]): c["count"] for c in scores["confusions"]} == {
        (words[row], words[column]): matrix[row, column] for row, column in np.argwhere(matrix)
    }


def test_confused_pairs_add_up_both_directions():
    pairs = [("go", "no")] * 2 + [("no", "go")] * 2 + [("up", "go")] * 3 + [("up", None)] * 9
    scores = accuracy_scores(pairs, ["go", "no", "up"])
    assert most_confused_pairs(scores) == [("go", "no", 2, 2), ("up", "go", 3, 0)]
    assert scores["count"] == 16


def test_the_matrix_of_3000_words_shows_the_most_confused_as_text(tmp_path):
    odd = ["<script>x</script>", "$\\frac$", "ஒன்று"]
    words = [f"w{index}" for index in range(2997)] + odd
    pairs = [(word, word) for word in words] + [(odd[0], odd[1]), (odd[2], "w7")]
    save_svg(draw_confusions(accuracy_scores(pairs, words)), tmp_path / "matrix.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "matrix.svg").iter()}
    assert texts >= {*odd, "w7", "Test clips: 40 of 3000 words"}


def test_table_cells_stay_text():
    table = Table("50% <b>", ["word", "n"], [["=1+1", 2], ["a|b\n<i>", 3], ["\\input{x}", 4]])
    assert [row[0] for row in csv.reader(io.StringIO(table.csv()))][1:3] == ["'=1+1", "a|b <i>"]
    assert "| a\\|b &lt;i> | 3 |" in table.markdown() and "<" not in table.markdown()
    assert r"\textbackslash{}input\{x\} & 4 \\" in table.latex() and r"50\%" in table.latex()
