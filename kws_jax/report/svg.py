"""Figures as SVG, whose words stay text for the viewer's fonts: matplotlib's lack most scripts."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from kws_jax.storage import write_text


@contextlib.contextmanager
def quiet_about_glyphs() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def svg_element(figure: Figure) -> str:
    text, settings = io.StringIO(), {"svg.fonttype": "none", "svg.hashsalt": "kws_jax"}
    with matplotlib.rc_context(settings), quiet_about_glyphs():  # type: ignore[arg-type]
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=unsigned)
    document = text.getvalue()
    return document[document.index("<svg") :]


def save_svg(figure: Figure, path: Path) -> None:
    write_text(path, svg_element(figure))
