"""LibriSpeech: SUBSET/READER/CHAPTER/, with a file for each utterance and one .trans.txt."""

from collections.abc import Iterator
from pathlib import Path

from kws_jax.data.layouts.context import ReadContext, ReadLog, normalize_speaker
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.layouts.parts import Part, find_directory_parts, read_parts
from kws_jax.data.utterance import Listing, Utterance


def _iterate_chapters(subset: Directory) -> Iterator[tuple[Directory, Path]]:
    for chapter in subset.walk(max_depth=2):
        yield from ((chapter, path) for path in chapter.list_files(".trans.txt"))


def _read_chapter(chapter: Directory, transcripts: Path, log: ReadLog) -> Iterator[Utterance]:
    def parse_line(line: str, origin: str) -> Utterance:
        name, *words = line.split()
        speaker = normalize_speaker(name.partition("-")[0])
        return Utterance(chapter.get_audio_path(name), " ".join(words), origin, speaker=speaker)

    return log.parse_lines(transcripts, parse_line)


def _is_subset(directory: Directory) -> bool:
    return any(_iterate_chapters(directory))


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(find_directory_parts(directory, _is_subset))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    def read_subset(part: Part) -> list[Utterance]:
        return [
            utterance
            for chapter, transcripts in _iterate_chapters(part.directory)
            for utterance in _read_chapter(chapter, transcripts, context.log)
        ]

    parts = find_directory_parts(directory, _is_subset)
    return read_parts(parts, read_subset, context.log, are_disjoint=True)
