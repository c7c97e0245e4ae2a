"""IARPA BABEL packs: the conversational part of each pack in a directory, at any depth."""

import re
from collections.abc import Iterator
from pathlib import Path

from kws_jax.data.layouts.babel_transcripts import TranscriptParser
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.directory import Directory, make_name_key, make_stem_key
from kws_jax.data.text import read_lines
from kws_jax.data.utterance import Listing, Utterance
from kws_jax.errors import UserError
from kws_jax.storage import expand_home

_STEM = re.compile(r"babel_[^_]+_(?P<code>\d+)_(?P<id>\d+)_.*_(?P<side>in|out)line")
# The languages of the DARTS-ASR paper. Any other is named by its code.
_LANGUAGES = {
    "103": "bengali",
    "106": "tagalog",
    "107": "vietnamese",
    "202": "swahili",
    "204": "tamil",
    "205": "kurmanji",
    "206": "zulu",
}
_LIMITED_LISTS = "sub-train.list", "limitedlp.list"
_SUBSETS = {"train": ("training", "sub-train"), "test": ("dev",)}


def _list_transcripts(pack: Directory, subset_name: str) -> list[Path]:
    subset = pack.find_subdirectory(subset_name)
    directory = subset.find_subdirectory("transcription") if subset else None
    return directory.list_files(".txt") if directory else []


def _find_language(pack: Directory) -> str | None:
    """Returns None if the pack has no transcripts."""
    subset_names = *_SUBSETS["train"], *_SUBSETS["test"]
    paths = [path for name in subset_names for path in _list_transcripts(pack, name)]
    match = next(filter(None, (_STEM.fullmatch(make_name_key(p.stem)) for p in paths)), None)
    code = match["code"] if match else pack.path.resolve().parent.name
    return _LANGUAGES.get(code, code) if paths else None


def _iterate_packs(root: Directory) -> Iterator[tuple[str, Directory]]:
    """Yields each pack's language and its conversational directory."""
    for directory in root.walk():
        name = directory.path.resolve().name if directory is root else directory.name
        if name.lower() == "conversational" and (language := _find_language(directory)):
            yield language, directory


def _select_training_transcripts(root: Directory, pack: Directory, babel_pack: str) -> list[Path]:
    full, limited = _list_transcripts(pack, "training"), _list_transcripts(pack, "sub-train")
    if babel_pack == "full":
        return full or limited
    if babel_pack == "limited" and limited:
        return limited
    lists = [path for directory in root.walk() for path in directory.list_files(*_LIMITED_LISTS)]
    if babel_pack != "limited":
        lists = [expand_home(babel_pack)]
        if not lists[0].is_file():
            raise UserError(
                f"data.babel_pack is full, limited or a file, and {babel_pack} is none."
            )
    lines = (line.strip().replace("\\", "/") for path in lists for _, line in read_lines(path))
    stems = {make_stem_key(Path(line).name.removesuffix(".txt")) for line in lines}
    if not (selected := [path for path in full if make_name_key(path.stem) in stems]):
        raise UserError(
            f"No list names a limited pack in {pack.path}: set data.babel_pack to a file of its "
            "recordings' names, such as sub-train.list from the Kaldi or ESPnet recipe."
        )
    return selected


def _read_call(
    path: Path, audio_directories: list[Directory], parser: TranscriptParser, language: str
) -> Iterator[Utterance]:
    stem = make_name_key(path.stem)
    candidates = (d for d in audio_directories if stem in d.audio_by_stem)
    audio = next(candidates, audio_directories[0]).get_audio_path(path.stem)
    match = _STEM.fullmatch(stem)
    for segment in parser.parse(path):
        yield Utterance(
            audio,
            segment.text,
            f"{path}:{segment.line_number}",
            offset_seconds=segment.start,
            duration_seconds=round(segment.end - segment.start, 6),
            speaker="{code}_{id}_{side}".format(**match.groupdict()) if match else stem,
            language=language,
            channel=0 if audio.suffix.lower() == ".sph" else None,
            tagged=segment.tagged_text,
        )


def _read_pack(
    root: Directory, pack: Directory, language: str, context: ReadContext
) -> dict[str, list[Utterance]]:
    log, references = context.log, pack.find_subdirectory("reference_materials")
    # The full pack's lexicon also serves the limited one, so that both have the same test set.
    lexicon_path = references.find_file("lexicon.txt") if references else None
    if not lexicon_path:
        log.notes.append(f"{language}: it has no lexicon, so no word becomes <unk>")
    parser = TranscriptParser(lexicon_path)
    transcripts = {
        "train": _select_training_transcripts(root, pack, context.babel_pack),
        "test": _list_transcripts(pack, "dev"),
    }
    splits = {}
    for split, paths in transcripts.items():
        subsets = filter(None, map(pack.find_subdirectory, _SUBSETS[split]))
        audio_directories = [subset.find_subdirectory("audio") or subset for subset in subsets]
        splits[split] = [
            utterance
            for path in paths
            for utterance in _read_call(path, audio_directories, parser, language)
        ]
        for directory in audio_directories:
            log.unused_reasons[directory.path] = "no transcribed speech in the chosen pack"
    for description, count in parser.left_out_counts.items():
        log.notes.append(f"{language}: {count} {description} are left out")
    return splits


def is_match(directory: Directory, context: ReadContext) -> bool:
    return any(_iterate_packs(directory))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    """As in ESPnet, a pack's dev is the test split, and dev is made from its training data."""
    packs: dict[str, Directory] = {}
    for language, pack in _iterate_packs(directory):
        if (other := packs.setdefault(language, pack)) is not pack:
            raise UserError(f"{other.path} and {pack.path} are both {language}: name one.")
    context.log.unused_reasons[directory.path] = "not in a conversational training or dev subset"
    selected = [language for language in packs if language in context.languages] or list(packs)
    splits: dict[str, list[Utterance]] = {split: [] for split in _SUBSETS}
    for language, pack in packs.items():
        if language not in selected:
            context.log.unused_reasons[pack.path] = "in a language that was not chosen"
            continue
        for split, utterances in _read_pack(directory, pack, language, context).items():
            splits[split] += utterances
    return Listing(splits, test_source="the BABEL pack's dev")
