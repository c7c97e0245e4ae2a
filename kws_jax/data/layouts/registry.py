"""Detects a corpus's layout and the languages in it, and calls the layout's reader."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from kws_jax.data.layouts import (
    babel,
    common_voice,
    conflicts,
    fleurs,
    kaldi,
    librispeech,
    manifest,
    pattern,
    sidecars,
    table,
    word_directories,
)
from kws_jax.data.layouts.context import ReadContext, ReadLog
from kws_jax.data.layouts.directory import Directory, is_audio_name, make_name_key
from kws_jax.data.layouts.parts import Part, find_split_in_name, is_split_name
from kws_jax.data.layouts.rows import read_list_parts
from kws_jax.data.text import read_lines
from kws_jax.data.utterance import UNSPLIT, Listing
from kws_jax.errors import UserError

LAYOUTS: dict[str, ModuleType] = {
    "kaldi": kaldi,
    "common_voice": common_voice,
    "fleurs": fleurs,
    "manifest": manifest,
    "table": table,
    "babel": babel,
    "librispeech": librispeech,
    "sidecars": sidecars,
    "word_folders": word_directories,
    "pattern": pattern,
}
"""Each module has is_match(directory, context) and read_listing(directory, context)."""
_WITH_LISTS = "kaldi", "common_voice", "fleurs", "manifest", "table"
"""Identified by a list in the directory itself, or in its splits' directories."""
_NESTED = "babel", "librispeech"
_WITHOUT_LISTS = "sidecars", "word_folders"
_GENERIC_LISTS = "manifest", "table"
"""Any file of paths and text matches these, including the output of `kws-jax predict`."""

_ARCHIVE_SUFFIXES = ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z"
_UNCHOSEN_LANGUAGE = "in a language that was not chosen"


class NoLayoutError(UserError):
    """A directory matches no layout."""


def _find_match(directory: Directory, layouts: Iterable[str], context: ReadContext) -> str | None:
    def is_allowed(layout: str) -> bool:
        if context.layout:
            return layout == context.layout
        # A recognizer must not take a directory's name, such as "wavs", for a transcript.
        return layout != "word_folders" or context.for_keywords is not False

    allowed = filter(is_allowed, layouts)
    return next((name for name in allowed if LAYOUTS[name].is_match(directory, context)), None)


def _is_wrapper(directory: Directory, context: ReadContext) -> bool:
    """Whether the only subdirectory holds the corpus, and is not a word."""
    children = word_directories.list_word_directories(directory)
    if len(children) != 1 or directory.audio_names or children[0].audio_names:
        return False
    return make_name_key(children[0].name) not in map(make_name_key, context.words)


def _detect_layout(directory: Directory, context: ReadContext) -> str | None:
    """Also returns None for a directory of corpora, whose splits must not be pooled."""
    if layout := _find_match(directory, _WITH_LISTS, context):
        return layout
    children = [child for child in directory.subdirectories if not find_split_in_name(child.name)]
    own_files = directory.without_subdirectories(directory.subdirectories)
    if any(_find_match(child, _WITH_LISTS, context) for child in children):
        return _find_match(own_files, ["sidecars"], context)
    if layout := _find_match(directory, _NESTED, context):
        return layout
    has_splits = any(is_split_name(child.name) for child in directory.subdirectories)
    containers = [child for child in children if not child.audio_names]
    if not has_splits and any(is_split_name(d.name) for c in containers for d in c.subdirectories):
        return None
    layout = _find_match(directory, _WITHOUT_LISTS, context)
    return None if layout == "word_folders" and _is_wrapper(directory, context) else layout


def _check_other_layouts(listing: Listing, root: Directory, context: ReadContext) -> None:
    """Compares a generic list with each other reading of the audio below `root`."""
    if context.for_keywords is not False:
        conflicts.check_directory_labels(listing, root.path)
    for layout in "table", *_NESTED, "sidecars":
        other_context = dataclasses.replace(context, log=ReadLog(malformed_lines=[]))
        try:
            if layout == listing.layout or not LAYOUTS[layout].is_match(root, other_context):
                continue
            other = LAYOUTS[layout].read_listing(root, other_context)
        except UserError:
            continue
        conflicts.check_same_text(listing, dataclasses.replace(other, layout=layout))
        context.log.notes.append(f"{root.path} also fits the {layout} layout, which is not used")


def _finish_listing(listing: Listing, layout: str, context: ReadContext) -> Listing:
    listing = dataclasses.replace(listing, layout=layout)
    if context.pattern:
        listing = pattern.apply_pattern(listing, context)
    if not context.is_negatives:
        conflicts.check_unique_spans(listing.utterances, context)
    return listing


def _read_layout(directory: Directory, layout: str, context: ReadContext) -> Listing:
    if layout == "word_folders" and not context.layout:
        conflicts.check_word_directories(directory, context)
    return _finish_listing(LAYOUTS[layout].read_listing(directory, context), layout, context)


def read_list_file(path: Path, context: ReadContext) -> Listing:
    """Reads one manifest or table."""
    if is_audio_name(path.name) or path.suffix.lower() in _ARCHIVE_SUFFIXES:
        advice = "name its directory" if is_audio_name(path.name) else "unpack it"
        raise UserError(f"{path} is not a corpus: {advice}.")
    if path.suffix.lower() in conflicts.SPREADSHEET_SUFFIXES:
        raise UserError(f'{path} is a spreadsheet: save it as "CSV UTF-8".')
    _, first_line = next(read_lines(path), (0, "{"))
    is_json = path.suffix.lower() in (".json", ".jsonl") or first_line.lstrip().startswith("{")
    layout = context.layout or ("manifest" if is_json else "table")
    if layout not in _GENERIC_LISTS:
        raise UserError(f"A {layout} corpus is a directory, and {path} is a file.")
    listing = read_list_parts(
        [Part("", path, Directory(path.parent))],
        lambda part: LAYOUTS[layout].read_rows(part._replace(name=path.stem), context),
        context,
    )
    return _finish_listing(listing, layout, context)


def _make_language_error(language: str, path: Path, available: list[str]) -> UserError:
    return UserError(
        f"There is no language {language} in {path}. It has: {', '.join(available) or 'none'}."
    )


def _group_by_language(
    listing: Listing, directory: Directory, context: ReadContext
) -> dict[str, Listing]:
    """A corpus is one language, named after its directory, unless its utterances state several."""
    stated = sorted({utterance.language for utterance in listing.utterances} - {""})
    if not context.languages and (len(stated) < 2 or context.for_keywords or context.is_negatives):
        return {directory.absolute_name: listing}
    if missing := [language for language in context.languages if language not in stated]:
        available = stated or [child.name for child in directory.subdirectories]
        raise _make_language_error(missing[0], directory.path, available)
    for utterance in listing.utterances:
        if not (utterance.language or context.languages):
            context.log.reject_line(
                utterance.origin or str(utterance.audio),
                f"the language is empty, and other rows have {', '.join(stated)}: fill it in, "
                "or leave such rows out with data.languages",
            )
        if utterance.language not in (context.languages or stated):
            context.log.unused_reasons[utterance.audio] = _UNCHOSEN_LANGUAGE

    def select_language(language: str) -> Listing:
        splits = {
            split: [utterance for utterance in utterances if utterance.language == language]
            for split, utterances in listing.splits.items()
        }
        return dataclasses.replace(listing, splits=splits)

    return {language: select_language(language) for language in context.languages or stated}


def _read_subdirectories(root: Directory, context: ReadContext) -> dict[str, Listing]:
    """Reads each chosen subdirectory of `root` that is a corpus, by name."""
    child_context = dataclasses.replace(context, languages=(), accepts_single_word=False)
    chosen = [
        c for c in root.subdirectories if c.name in context.languages or not context.languages
    ]
    layouts = {child: _detect_layout(child, child_context) for child in chosen}
    listings = {
        child: _read_layout(child, layout, child_context)
        for child, layout in layouts.items()
        if layout and layout != "word_folders"
    }
    # A directory that holds another's audio, as in a Kaldi recipe, is no corpus of words.
    paths = {u.audio.parent for listing in listings.values() for u in listing.utterances}
    used_directories = {parent for path in paths for parent in (path.resolve() / "_").parents}
    for child, layout in layouts.items():
        if layout == "word_folders" and child.path.resolve() not in used_directories:
            listings[child] = _read_layout(child, layout, child_context)
    for child in root.subdirectories if listings else ():
        if child not in chosen:
            context.log.unused_reasons[child.path] = _UNCHOSEN_LANGUAGE
        elif child not in listings and child.path.resolve() not in used_directories:
            cause = conflicts.describe_missing_layout(child, child_context)
            context.log.unused_reasons[child.path] = "in a directory that matches no layout"
            if child.file_names or child.has_audio:
                context.log.notes.append(f"{child.name} is not used: {cause}")
    return {child.name: listings[child] for child in chosen if child in listings}


def _read_directory(root: Directory, context: ReadContext) -> dict[str, Listing]:
    listings = _read_subdirectories(root, context) if context.languages else {}
    if not listings and (layout := _detect_layout(root, context)):
        listings = _group_by_language(_read_layout(root, layout, context), root, context)
        is_corpus = True
    else:
        listings = listings if context.languages else _read_subdirectories(root, context)
        is_corpus = False
    # Archives unpack into a directory of their own, and FLEURS has its languages in data/.
    if not listings:
        children = [child for child in root.subdirectories if child.has_audio]
        children = children or root.subdirectories
        wrapper = root.find_subdirectory("data") or (children[0] if len(children) == 1 else None)
        if wrapper and (wrapped_listings := _read_directory(wrapper, context)):
            return wrapped_listings
    if missing := [language for language in context.languages if language not in listings]:
        available = [child.name for child in root.subdirectories]
        raise _make_language_error(missing[0], root.path, available)
    has_unsplit = any(UNSPLIT in listing.splits for listing in listings.values())
    if not (is_corpus or context.languages) and len(listings) > 1 and has_unsplit:
        raise UserError(
            f"The directories in {root.path} ({', '.join(listings)}) could be splits, languages or "
            "words: name them train, dev and test, list them in data.languages, or set "
            "data.layout=word_folders."
        )
    generic = [listing for listing in listings.values() if listing.layout in _GENERIC_LISTS]
    if generic and not (context.layout or context.is_negatives):
        utterances = [utterance for listing in generic for utterance in listing.utterances]
        _check_other_layouts(
            Listing({UNSPLIT: utterances}, layout=generic[0].layout), root, context
        )
    return listings


def read_languages(root: Directory, context: ReadContext) -> dict[str, Listing]:
    """Returns a listing for each chosen language at `root.path`, which may be a list file."""
    path = root.path
    if context.layout and context.layout not in LAYOUTS:
        raise UserError(f"The layout must be one of {', '.join(LAYOUTS)}, not {context.layout!r}.")
    if not path.exists():
        raise UserError(f"The corpus {path} does not exist.")
    if not path.is_dir():
        return _group_by_language(read_list_file(path, context), Directory(path.parent), context)
    if pattern.is_match(root, context):
        return _group_by_language(_read_layout(root, "pattern", context), root, context)
    if context.transcript_suffix:
        context = dataclasses.replace(context, layout="sidecars")
    if listings := _read_directory(root, context):
        return listings
    if context.transcript_suffix:
        raise UserError(
            f"No recording in {path} has a file that ends in {context.transcript_suffix} "
            "(data.transcript_suffix)."
        )
    if context.layout:
        raise UserError(f"{path} is not a corpus in the {context.layout} layout.")
    raise NoLayoutError(
        f"No layout matches {path}: {conflicts.describe_missing_layout(root, context)}."
    )
