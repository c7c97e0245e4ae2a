"""A table as Markdown, CSV, LaTeX and HTML. Whatever a cell holds stays text."""

import csv
import dataclasses
import html
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from kws_jax.storage import write_text

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's \\, a bracket or a star would be read as its option.
    "*": "{*}",
}


def percent(rate: float, interval: Sequence[float] = ()) -> str:
    bounds = " to ".join(f"{100 * bound:.1f}" for bound in interval)
    return f"{100 * rate:.1f}" + (f" ({bounds})" if bounds else "")


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", text.replace("&", "&amp;").replace("<", "&lt;"))


def _for_spreadsheet(text: str) -> str:
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text


def _for_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


@dataclasses.dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        lines = self.header, *self.rows
        return [[escape(" ".join(str(cell).split())) for cell in line] for line in lines]

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(cells)} |" for cells in self._cells(_for_markdown))
        rule = "|---" * len(self.header) + "|"
        return "\n".join([_for_markdown(self.caption), "", header, rule, *rows, ""])

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(self._cells(_for_spreadsheet))
        return text.getvalue()

    def latex(self) -> str:
        header, *rows = (" & ".join(cells) + r" \\" for cells in self._cells(_for_latex))
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        body = [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        unnumbered = re.sub(r"^Table \d+\. ", "", self.caption)  # LaTeX numbers its own.
        caption = rf"\caption{{{_for_latex(unnumbered)}}}"
        return "\n".join([r"\begin{table}", r"\centering", caption, *body, r"\end{table}", ""])

    def html(self) -> str:
        header, *rows = self._cells(html.escape)
        lines = [f"<tr><th>{'<th>'.join(header)}", *(f"<tr><td>{'<td>'.join(r)}" for r in rows)]
        caption = f"<caption>{html.escape(self.caption)}</caption>"
        return "\n".join([f'<div class="table"><table>{caption}', *lines, "</table></div>"])

    def save(self, stem: Path) -> None:
        write_text(stem.with_suffix(".md"), self.markdown())
        # Without a byte-order mark, Excel reads other scripts as Latin-1.
        write_text(stem.with_suffix(".csv"), "\ufeff" + self.csv())
        write_text(stem.with_suffix(".tex"), self.latex())
