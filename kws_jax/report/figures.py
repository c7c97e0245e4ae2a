"""The drawing of the architecture, and the figures that a run keeps in its folder."""

import io
import textwrap
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc

from kws_jax.models.candidates import is_parameter_free
from kws_jax.report.curves import draw_learning_curve
from kws_jax.report.keyword_figures import draw_confusions
from kws_jax.report.stored_run import StoredRun
from kws_jax.report.svg import quiet_about_glyphs, save_svg
from kws_jax.storage import write_bytes


def _draw_cell(axes: Axes, nodes: int, edges: list[dict[str, Any]]) -> None:
    """Nodes in a row. Neighbours are joined directly, and other edges arc above or below."""
    heights = [0.0]
    for edge in edges:
        source, target = edge["source"], edge["target"]
        span, middle = target - source, (source + target) / 2
        height = (span - 1) * (-1) ** source
        heights.append(height)
        colour = "tab:orange" if is_parameter_free(edge["operation"]) else "tab:blue"
        if height:
            start = 0 if height > 0 else 180
            arc = Arc((middle, 0), span, 2 * abs(height), theta1=start, theta2=start + 180)
            axes.add_patch(arc).set(color=colour, linewidth=1.5)
        else:
            axes.plot([source, target], [0, 0], color=colour)
        label = textwrap.fill(edge["operation"].replace("_", " "), 18)
        label += f"\n{edge['weight']:.2f}" if "weight" in edge else ""
        box = {"boxstyle": "rarrow", "facecolor": "white", "edgecolor": colour}
        axes.text(
            middle, height, label, ha="center", va="center", size=9, bbox=box, parse_math=False
        )
    for node in range(nodes + 1):
        circle = {"boxstyle": "circle,pad=0.5", "facecolor": "0.92", "edgecolor": "0.3"}
        axes.text(node, 0, f"$H_{{{node}}}$", ha="center", va="center", size=12, bbox=circle)
    axes.set(xlim=(-0.2, nodes + 0.2), ylim=(min(heights) - 0.6, max(heights) + 0.6))
    axes.axis("off")


def draw_architecture(architecture: dict[str, Any], name: str = "") -> Figure:
    nodes, cells = architecture["nodes"], len(architecture["cell_pools"])
    size = max(2.6 * nodes + 1.2, 5), cells * (0.75 * nodes + 0.6) + 1
    figure = Figure(figsize=size, layout="constrained")
    for cell in range(cells):
        axes = figure.add_subplot(cells, 1, cell + 1)
        _draw_cell(axes, nodes, [edge for edge in architecture["edges"] if edge["cell"] == cell])
        axes.set_title(f"Cell {cell}: $H_0$ is its input, and the other nodes its output", size=10)
    if name:
        figure.suptitle(name, parse_math=False)
    return figure


def _save_png(figure: Figure, path: Path) -> None:
    figure.savefig(image := io.BytesIO(), format="png", dpi=120)
    write_bytes(path, image.getvalue())


def save_figures(run: Path, test: dict[str, Any]) -> None:
    stored = StoredRun(run)
    with quiet_about_glyphs():
        _save_png(draw_learning_curve(stored.metrics), run / "learning_curve.png")
    if stored.architecture:
        _save_png(draw_architecture(stored.architecture), run / "architecture.png")
    if "confusions" in test:
        save_svg(draw_confusions(test), run / "confusion_matrix.svg")
