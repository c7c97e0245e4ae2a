"""The figures of keyword runs and of the keyword study."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

_MOST_WORDS = 40
_LONGEST_LABEL = 24


def most_confused_pairs(test: Mapping[str, Any]) -> list[tuple[str, str, int, int]]:
    """(a, b, times that a was taken for b, the reverse), with the most errors first."""
    counts = collections.Counter(
        {(c["said"], c["predicted"]): c["count"] for c in test["confusions"]}
    )
    pairs = [
        (a, b, count, counts[b, a])
        for (a, b), count in counts.items()
        if (count, b) > (counts[b, a], a)
    ]
    return sorted(pairs, key=lambda pair: -pair[2] - pair[3])


def draw_confusions(test: Mapping[str, Any]) -> Figure:
    """Of a large vocabulary, it shows the words in the most confused pairs."""
    confused = [word for pair in most_confused_pairs(test) for word in pair[:2]]
    shown = set(list(dict.fromkeys([*confused, *test["words"]]))[:_MOST_WORDS])
    place = {word: index for index, word in enumerate(w for w in test["words"] if w in shown)}
    about = [test["words"][word] for word in place]
    matrix = np.diag([round((word["recall"] or 0) * word["count"]) for word in about])
    for confusion in test["confusions"]:
        if {confusion["said"], confusion["predicted"]} <= shown:
            matrix[place[confusion["said"]], place[confusion["predicted"]]] = confusion["count"]
    shares = matrix / np.maximum([[word["count"]] for word in about], 1)

    side = 3 + 0.28 * len(place)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.4 else "black"
        count = str(matrix[row, column])
        axes.text(column + 0.5, row + 0.5, count, ha="center", va="center", size=7, color=colour)
    labels = [w if len(w) <= _LONGEST_LABEL else w[: _LONGEST_LABEL - 1] + "…" for w in place]
    ticks = np.arange(len(place)) + 0.5
    axes.set_xticks(ticks, labels, rotation=90, parse_math=False)
    axes.set_yticks(ticks, labels, parse_math=False)
    part = f": {len(place)} of {len(test['words'])} words" * (len(place) < len(test["words"]))
    axes.set(title=f"Test clips{part}", xlabel="predicted", ylabel="said", aspect=1)
    axes.invert_yaxis()
    return figure


def draw_spectrograms(word: str, seconds: float, features: Mapping[str, np.ndarray]) -> Figure:
    """`features` holds one clip's [frames, bands] under each representation's name."""
    figure = Figure(figsize=(3.6 * len(features), 3.2), layout="constrained")
    for axes, (name, values) in zip(
        figure.subplots(1, len(features)), features.items(), strict=True
    ):
        extent = (0, seconds, 0, values.shape[1])
        image = axes.imshow(values.T, "magma", origin="lower", aspect="auto", extent=extent)
        axes.set(title=name, xlabel="seconds", ylabel="band")
        figure.colorbar(image)
    figure.suptitle(f"“{word}”", parse_math=False)
    return figure


def draw_vocabulary_curve(rivals: Sequence[Mapping[str, Any]]) -> Figure:
    """Each of `rivals` has "model", "words" and a run's "test" scores."""
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "xlabel": "words"})
    for model in dict.fromkeys(rival["model"] for rival in rivals):
        tests = {rival["words"]: rival["test"] for rival in rivals if rival["model"] == model}
        accuracy = 100 * np.array([test["accuracy"] for test in tests.values()])
        bounds = 100 * np.transpose([test["accuracy_interval"] for test in tests.values()])
        axes.errorbar([*tests], accuracy, abs(bounds - accuracy), fmt="o-", capsize=3, label=model)
        axes.set_xticks([*tests], map(str, tests))
    axes.minorticks_off()
    axes.set_ylabel("test accuracy, %")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def draw_det_curve(detection: Mapping[str, Any]) -> Figure:
    """`detection` is as in results.json. A dot marks the run's threshold."""
    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "false accepts per hour", "ylabel": "misses, %"})
    for split in "dev", "test":
        own = detection[split]
        label = f"{split}: {own['keywords']} keywords, {own['negative_hours']:.3g} h of negatives"
        misses = 100 * np.array(own["curve"]["miss_rate"])
        (line,) = axes.plot(own["curve"]["false_accepts_per_hour"], misses, label=label)
        axes.plot(own["false_accepts_per_hour"], 100 * own["miss_rate"], "o", c=line.get_color())
    # Linear under 1, so that a count of none has a place.
    axes.set_xscale("symlog", linthresh=1)
    axes.set_yscale("symlog", linthresh=1)
    axes.set(xlim=(-0.1, None), ylim=(0, 100))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
