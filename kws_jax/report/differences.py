"""A transcript aligned with what was recognised, as HTML."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import regex
from rapidfuzz.distance import Levenshtein

from kws_jax.report.paths import shorten_paths

_SHOWN = 15


def _letters(text: str) -> list[str]:
    """As a reader sees them: a Tamil vowel sign cut from its consonant would not render."""
    return regex.findall(r"\X", text)


def columns(said: str, heard: str) -> Iterator[tuple[str, str]]:
    """Pairs of (said, heard) that join up to the two texts. A right pair is equal."""
    above, below = _letters(said), _letters(heard)
    for edit in Levenshtein.opcodes(above, below):
        part = "".join(above[edit.src_start : edit.src_end])
        if edit.tag == "equal":  # By word, so that a long line can wrap.
            yield from ((word, word) for word in regex.findall(r"\S+|\s", part))
        else:
            yield part, "".join(below[edit.dest_start : edit.dest_end])


def _column(said: str, heard: str) -> str:
    above, below = ("span", "span") if said == heard else ("del", "ins")
    return f"<span><{above}>{escape(said)}</{above}><{below}>{escape(heard)}</{below}></span>"


def worst_transcripts(predictions: Sequence[Mapping[str, Any]]) -> str:
    """From the rows of predictions.jsonl: those with the most character errors."""
    scored = [(Levenshtein.distance(p["said"], p["predicted"] or ""), p) for p in predictions]
    wrong = sorted((item for item in scored if item[0]), key=lambda item: -item[0])
    parts = [
        f"<p>{len(wrong)} of {len(scored)} test utterances have an error."
        + " In each pair of lines, what was said is above what was recognised." * bool(wrong)
        + "</p>"
    ]
    audio_names = shorten_paths(row["audio"] for row in predictions)
    for errors, row in wrong[:_SHOWN]:
        source = audio_names[row["audio"]] + (f" at {row['offset']:g} s" if row["offset"] else "")
        unreadable = " · unreadable" * (row["predicted"] is None)
        caption = f"{errors} wrong of {len(row['said'])}{unreadable} · {row['language']} · {source}"
        aligned = "".join(_column(*pair) for pair in columns(row["said"], row["predicted"] or ""))
        parts.append(
            f'<p class="about">{escape(caption)}</p><p class="aligned" dir="auto">{aligned}</p>'
        )
    return "\n".join(parts)
