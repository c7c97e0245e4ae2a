"""Draws docs/keyword_models.svg from the tables under "Keywords" in docs/results.md.

python scripts/plot_keyword_models.py
"""

import re
from collections.abc import Iterator
from pathlib import Path

from kws_jax.report.curves import draw_against_multiplies
from kws_jax.report.svg import save_svg

DOCS = Path(__file__).parent.parent / "docs"


def models(markdown: str) -> Iterator[tuple[str, list[tuple[float, float]]]]:
    """(name, [(multiplies, accuracy)]) for each row that has a "multiplies" and a "test" column."""
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        if {"multiplies", "test"} <= {*header}:
            for row in rows:
                cost, accuracy = (
                    float(re.findall(r"[\d.]+", row[header.index(column)])[0])
                    for column in ("multiplies", "test")
                )
                yield row[0].replace("`", ""), [(1e6 * cost, accuracy)]


if __name__ == "__main__":
    section = (DOCS / "results.md").read_text("utf-8").split("\n## Keywords\n")[1].split("\n## ")[0]
    figure = draw_against_multiplies(dict(models(section)), "test accuracy on commands, %")
    save_svg(figure, DOCS / "keyword_models.svg")
