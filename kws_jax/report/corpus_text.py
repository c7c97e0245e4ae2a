"""What `kws-jax inspect` prints."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from kws_jax.data.text import format_names

_MAX_SPEAKER_NAMES = 20
_BAR_WIDTH = 40
_MOST_UNITS = 200


def _size(about: Mapping[str, Any]) -> str:
    hours, speakers = about["hours"], about["speakers"] or "no named"
    length = f"{hours:.2f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
    return (
        f"{about['utterances']:,} utterances, {length}, {speakers} speaker{'s' * (speakers != 1)}"
    )


def _contents(found: Mapping[str, Any]) -> str:
    if "labels" in found:
        kind, units = "labels", [f"{label} ({n:,})" for label, n in found["labels"].items()]
    else:
        kind, units = "characters", [c.replace(" ", "␣") for c in found["characters"]]
    more = " and more (--json has all)" * (len(units) > _MOST_UNITS)
    return f"{len(units):,} {kind}: {' '.join(units[:_MOST_UNITS])}{more}"


def _histogram(bins: list[dict[str, Any]]) -> Iterator[str]:
    used = [index for index, own in enumerate(bins) if own["utterances"]]
    most = max(own["utterances"] for own in bins)
    for own in bins[used[0] : used[-1] + 1] if used else ():
        span, count = "{over_seconds:g} to {up_to_seconds:g} s".format(**own), own["utterances"]
        yield f"  {span:>12} {count:>9,} {'#' * -(-_BAR_WIDTH * count // most)}".rstrip()


def _problems(problems: list[dict[str, Any]]) -> Iterator[str]:
    for own in problems:
        place = f"{own['file']}:{own['line']}" if own["line"] else None
        yield ": ".join(filter(None, (place, own["audio"], own["detail"])))
    counts = collections.Counter(own["reason"] for own in problems)
    kinds = ", ".join(f"{reason} ({count:,})" for reason, count in counts.most_common())
    yield f"Problems: {kinds}." if problems else "No problems."


def _lines(found: Mapping[str, Any]) -> Iterator[str]:
    yield f"{found['name']}, in the {found['layout']} layout: {_size(found)}."
    if found["languages"][1:]:
        yield f"Languages: {', '.join(found['languages'])}."
    for split, summary in found["splits"].items():
        yield f"  {split}: {_size(summary)}" + f", made {summary['made']}" * bool(summary["made"])
        if split != "train" and summary["speaker_names"]:
            yield f"    speakers: {format_names(summary['speaker_names'], _MAX_SPEAKER_NAMES)}"
    yield _contents(found)
    yield "Durations:"
    yield from _histogram(found["durations"])
    yield from (f"Note: {note}." for note in found["notes"])
    yield from _problems(found["problems"])


def describe_corpus(found: Mapping[str, Any]) -> str:
    """A control character in a file's name is spelt out, so that it cannot drive the terminal."""
    return "\n".join(
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        for line in _lines(found)
    )
