"""Shortens absolute paths, so that a report or table reveals no directory layout."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any

# The root of a POSIX path, a home directory, a drive or a URL.
_ROOT = re.compile(r"\s*(?:\w+:)?(?:[/\\]+|~[^/]*/)")


def shorten_paths(paths: Iterable[str]) -> dict[str, str]:
    """Maps each absolute path to its shortest unique suffix, and other text to itself."""
    names = {path: path for path in paths}
    components = {
        path: tuple(
            part for part in re.split(r"[/\\]", path[root.end() :]) if part not in ("", ".")
        )
        for path in names
        if (root := _ROOT.match(path))
    }
    ambiguous, depth = set(components), 0
    while ambiguous:
        depth += 1
        counts = collections.Counter(parts[-depth:] for parts in set(components.values()))
        for path in list(ambiguous):
            suffix = components[path][-depth:]
            if counts[suffix] == 1:
                names[path] = "/".join(suffix)
                ambiguous.remove(path)
    return names


def shorten_path_lists(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns each value as text, with `shorten_paths` applied to its comma-separated items."""
    items = {key: str(value).split(",") for key, value in values.items()}
    names = shorten_paths(item for value_items in items.values() for item in value_items)
    return {key: ",".join(names[item] for item in items[key]) for key in items}


def describe_corpora(summaries: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Returns a corpus label for each of `summaries`, which are the `data` of results.json."""
    # A name is `data.path`, which may end in a slash, followed by any languages in parentheses.
    names = {key: data["name"].replace("/ (", " (") for key, data in summaries.items()}
    short_names = shorten_paths(names.values())
    return {
        key: short_names[names[key]] + (", synthetic speech" if data["synthetic"] else "")
        for key, data in summaries.items()
    }
