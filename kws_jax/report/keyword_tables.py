"""The tables of keyword runs and of the keyword study, from the contents of results.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from kws_jax.inference.calibration import describe_calibration
from kws_jax.report.keyword_figures import most_confused_pairs
from kws_jax.report.paths import describe_corpora
from kws_jax.report.tables import Table, percent

Results = Mapping[str, Any]
# Hickey et al. 2020: accuracy in % on train + validation, and on test.
_PUBLISHED = {
    "mel_db": (85.2, 84.3),
    "mel_amplitude": (83.9, 83.4),
    "stft_db": (82.1, 81.5),
    "stft_amplitude": (82.1, 81.9),
    "mel_db-continued": (90, 89.5),
}
_MOST_PAIRS = 10
_SIZE_AND_SCORES = "parameters", "multiplies", "dev %", "test % (95% interval)"


def _size_and_scores(results: Results) -> list[str]:
    return [
        f"{results['params']:,}",
        f"{results['multiplies'] / 1e6:.1f}M",
        percent(results["dev"]["accuracy"]),
        percent(results["test"]["accuracy"], results["test"]["accuracy_interval"]),
    ]


def _data(results: Results) -> str:
    (corpus,) = describe_corpora({"run": results["data"]}).values()
    return f"{corpus} (test split: {results['protocol']['test_split']})"


def representations(runs: Mapping[str, Results]) -> Table:
    first = next(iter(runs.values()))
    caption = (
        f"Table 1. Accuracy by representation on {_data(first)}; protocol: "
        f"{first['protocol']['name']}. The published figures are on the 30 words of Speech "
        "Commands v0.01, split at random by file, after 20 epochs, or 100 where continued."
    )
    published = "published train + dev %", "published test %"
    header = "representation", "epochs", *_SIZE_AND_SCORES, "train + dev %", *published
    rows = [
        [
            name,
            f"{results['steps'] / results['steps_per_epoch']:.4g}",
            *_size_and_scores(results),
            percent(results["train_and_dev_accuracy"]),
            *_PUBLISHED.get(name, ("", "")),
        ]
        for name, results in runs.items()
    ]
    return Table(caption, header, rows)


def confused_pairs(name: str, results: Results) -> Table:
    return Table(
        f"The most confused pairs in the test split, for {name}.",
        ("word A", "word B", "A taken for B", "B taken for A"),
        most_confused_pairs(results["test"])[:_MOST_PAIRS],
    )


def vocabularies(rivals: Sequence[Results]) -> Table:
    return Table(
        f"The CNN and a BiLSTM on one recipe, on the commonest words of {_data(rivals[0])}.",
        ("words", "model", *_SIZE_AND_SCORES),
        [[rival["words"], rival["model"], *_size_and_scores(rival)] for rival in rivals],
    )


def detection(detection_metrics: Results) -> Table:
    snr_db = detection_metrics["test"]["snr_db"]
    caption = (
        f"{describe_calibration(detection_metrics)} Keywords are in noise at {snr_db:g} dB SNR."
    )
    accepts = "hours of negatives", "false accepts", "an hour (95% interval)"
    rows = [
        [
            split,
            own["keywords"],
            percent(own["miss_rate"]),
            percent(own["clip_miss_rate"]),
            f"{own['negative_hours']:.3g}",
            own["false_accepts"],
            "{:.1f} ({:.1f} to {:.1f})".format(
                own["false_accepts_per_hour"], *own["false_accepts_per_hour_interval"]
            ),
        ]
        for split, own in (("dev", detection_metrics["dev"]), ("test", detection_metrics["test"]))
    ]
    return Table(caption, ("split", "keywords", "misses %", "as clips %", *accepts), rows)
