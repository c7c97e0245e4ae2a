"""Learning curves, alpha against step, and scores against cost."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

Rows = Sequence[Mapping[str, Any]]
Lines = Mapping[str, tuple[Rows, str]]
"""By label: the rows of a log, and the field to draw."""

_OF_ONE_RUN = {
    "loss": {"loss": "train", "held_out_loss": "held out", "dev_loss": "dev"},
    "dev error rate": {"dev_cer": "CER", "dev_wer": "WER"},
    "dev accuracy": {"dev_accuracy": "accuracy"},
    "alpha's entropy (nats)": {"alpha_entropy": "mean over edges"},
}
_COMPARED = {
    "loss": "training loss",
    "dev_loss": "dev loss",
    "dev_cer": "dev CER",
    "dev_accuracy": "dev accuracy",
}
_MOST_COLUMNS = 3


def _legend(owner: Axes | Figure, lines: Mapping[str, Any], **placing: Any) -> None:
    """Labels are users' names, in which neither a $ nor a leading _ may mean anything."""
    legend = owner.legend([*lines.values()], ["-"] * len(lines), fontsize=9, **placing)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)


def draw_panels(panels: Mapping[str, Lines], one_legend: bool = False) -> Figure:
    """A panel for each title that has anything to draw. With `one_legend`, a label has one look."""
    points = {
        title: {
            label: found
            for label, (rows, field) in lines.items()
            if (found := [(row["step"], row[field]) for row in rows if field in row])
        }
        for title, lines in panels.items()
    }
    points = {title: lines for title, lines in points.items() if lines}
    labels = list(dict.fromkeys(label for lines in points.values() for label in lines))
    looks = itertools.cycle(itertools.product(("-", "--", ":"), colormaps["tab10"](range(10))))
    look_of = {
        label: {"linestyle": dash, "color": hue}
        for label, (dash, hue) in zip(labels, looks, strict=False)
    }
    columns = min(len(points), _MOST_COLUMNS) or 1
    rows, legend_rows = -(-len(points) // columns) or 1, one_legend * -(-len(labels) // columns)
    figure = Figure(figsize=(4 * columns, 3 * rows + 0.22 * legend_rows), layout="constrained")
    every_line: dict[str, Any] = {}
    for number, (title, lines) in enumerate(points.items(), 1):
        axes, drawn = figure.add_subplot(rows, columns, number, xlabel="step"), {}
        for label, line in lines.items():
            look = look_of[label] if one_legend else {}
            (drawn[label],) = axes.plot(
                *zip(*line, strict=True), marker="." * (len(line) < 25), **look
            )
        axes.set_title(title, size=11, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(alpha=0.3)
        values = [value for line in lines.values() for _, value in line]
        if title.endswith("loss") and 0 < 5 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        if not one_legend:
            _legend(axes, drawn)
        every_line |= drawn
    if one_legend and every_line:
        _legend(figure, every_line, loc="outside lower center", ncols=columns)
    return figure


def draw_learning_curve(rows: Rows) -> Figure:
    panels = {
        title: {label: (rows, field) for field, label in lines.items()}
        for title, lines in _OF_ONE_RUN.items()
    }
    for field in dict.fromkeys(f for row in rows for f in row if f.startswith("dev_cer/")):
        panels["dev error rate"][f"CER, {field.partition('/')[2]}"] = rows, field
    return draw_panels(panels)


def draw_comparison(runs: Mapping[str, Rows]) -> Figure:
    panels = {
        title: {name: (rows, field) for name, rows in runs.items()}
        for field, title in _COMPARED.items()
    }
    return draw_panels(panels, one_legend=True)


def draw_alpha(rows: Rows) -> Figure:
    """From the rows of alpha.jsonl: a panel for each edge, and a line for each candidate."""
    panels = {}
    for edge, candidates in rows[0]["edges"].items():
        own = [{"step": row["step"], **row["edges"][edge]} for row in rows]
        title = "cell {1}, node {3} to node {4}".format(*edge.split("_"))
        panels[title] = {name.replace("_", " "): (own, name) for name in candidates}
    return draw_panels(panels, one_legend=True)


def draw_against_multiplies(
    groups: Mapping[str, Sequence[tuple[float, float]]], score: str
) -> Figure:
    """By label: the (multiplies, score) of each model."""
    figure = Figure(figsize=(9, max(4, 0.22 * len(groups))), layout="constrained")
    axes = figure.add_subplot(xlabel="multiplies for a second of audio", ylabel=score)
    looks = zip(itertools.cycle("os^Dv<>"), itertools.cycle(colormaps["tab10"](range(10))))
    drawn = {
        label: axes.plot(*zip(*points, strict=True), marker, color=hue, alpha=0.8)[0]
        for (label, points), (marker, hue) in zip(groups.items(), looks, strict=False)
    }
    costs = [cost for points in groups.values() for cost, _ in points]
    if max(costs) > 5 * min(costs):
        axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    _legend(figure, drawn, loc="outside right upper")
    return figure
