"""Audio files at any depth, each beside a transcript file with the same stem."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kws_jax.data.layouts.context import ReadContext, normalize_speaker, parse_nohash_speaker
from kws_jax.data.layouts.directory import Directory, is_audio_name, make_name_key, make_stem_key
from kws_jax.data.layouts.parts import Part, find_directory_parts, read_parts
from kws_jax.data.text import read_lines
from kws_jax.data.text_policy import make_comparison_key
from kws_jax.data.utterance import Listing, Utterance
from kws_jax.errors import UserError

_DEFAULT_SUFFIXES = ".lab", ".txt"
_DOCUMENT_NAME = re.compile(r"readme|licen[cs]e|copying|notes|credits")
# Audacity writes seconds with a fraction. TIMIT writes samples, and HTK units of 100 ns.
_LINE_IN_SECONDS = re.compile(r"\s*(\d+[.,]\d+)\s+(\d+[.,]\d+)(?:\s+(.*))?")
_LINE_IN_TICKS = re.compile(r"\s*(\d{1,18})\s+(\d{3,18})\s+(\S.*)")
_AUDACITY_FREQUENCY_LINE = "\\\t"
_MIN_TICK_COUNT = 2100  # Above the years that a sentence could start with.


class _Transcript(NamedTuple):
    line_number: int
    text: str
    offset_seconds: float = 0.0
    duration_seconds: float | None = None


def count_sidecar_suffixes(root: Directory) -> collections.Counter[str]:
    """Counts the files below `root` that share a recording's stem, by the rest of their names."""
    counts: collections.Counter[str] = collections.Counter()
    for directory in root.walk():
        for name in directory.file_names if directory.audio_names else ():
            dots = (index for index in reversed(range(len(name))) if name[index] == ".")
            dot = next((i for i in dots if make_name_key(name[:i]) in directory.audio_by_stem), 0)
            if dot and not is_audio_name(name):
                counts[name[dot:].lower()] += 1
    return counts


def _find_transcripts(directory: Directory, context: ReadContext) -> dict[str, list[Path]]:
    """Groups transcript files by stem key. Both a.txt and a.wav.txt belong to a.wav."""
    suffixes = [context.transcript_suffix] if context.transcript_suffix else _DEFAULT_SUFFIXES
    transcripts = collections.defaultdict(list)
    for suffix in suffixes:
        for path in directory.list_files(suffix.lower()):
            stem = path.name[: -len(suffix)].removesuffix(".")
            transcripts[make_stem_key(stem)].append(path)
    return dict(transcripts)


def _count_pairs(directory: Directory, context: ReadContext) -> int:
    return len(_find_transcripts(directory, context).keys() & directory.audio_by_stem.keys())


def _is_transcribed(root: Directory, context: ReadContext) -> bool:
    directories = [directory for directory in root.walk() if directory.audio_names]
    pair_count = sum(_count_pairs(directory, context) for directory in directories)
    audio_count = sum(len(directory.audio_by_stem) for directory in directories)
    is_requested = bool(context.transcript_suffix or context.layout)
    return pair_count > 0 and (is_requested or 2 * pair_count >= audio_count)


def _parse_transcript(path: Path) -> list[_Transcript]:
    """Returns a segment for each line that starts with times in seconds, or else the whole text."""
    lines = [line for line in read_lines(path) if not line[1].startswith(_AUDACITY_FREQUENCY_LINE)]
    segments = []
    for line_number, line in lines:
        if match := _LINE_IN_SECONDS.fullmatch(line):
            start, end = (float(match[group].replace(",", ".")) for group in (1, 2))
            if start <= end:
                segments.append(
                    _Transcript(line_number, match[3] or "", start, round(end - start, 6))
                )
    if segments and len(segments) == len(lines):
        return segments
    matches = list(filter(None, (_LINE_IN_TICKS.fullmatch(line) for _, line in lines)))
    ticks = [(int(match[1]), int(match[2])) for match in matches]
    are_times = bool(ticks) and ticks[-1][1] >= _MIN_TICK_COUNT and all(a <= b for a, b in ticks)
    if are_times and len(matches) == len(lines):
        return [_Transcript(1, " ".join(match[3] for match in matches))]
    return [_Transcript(1, " ".join(line for _, line in lines))]


def _read_transcripts(paths: list[Path]) -> list[_Transcript]:
    *other_paths, path = paths
    transcripts = _parse_transcript(path)
    key = make_comparison_key("".join(transcript.text for transcript in transcripts))
    for other_path in other_paths:
        if make_comparison_key("".join(t.text for t in _parse_transcript(other_path))) != key:
            raise UserError(
                f"{other_path} and {path} give different transcripts: "
                "choose one kind of file with data.transcript_suffix."
            )
    return transcripts


def _read_directory(
    directory: Directory, speaker: str | None, context: ReadContext
) -> Iterator[Utterance]:
    transcript_paths = _find_transcripts(directory, context)

    def create_utterances(audio: Path, paths: list[Path]) -> Iterator[Utterance]:
        for transcript in _read_transcripts(paths) if paths else [_Transcript(0, "")]:
            yield Utterance(
                audio,
                transcript.text,
                f"{paths[-1]}:{transcript.line_number}" if paths else "",
                transcript.offset_seconds,
                transcript.duration_seconds,
                speaker=parse_nohash_speaker(audio.name) or speaker,
            )

    for name in directory.audio_names:
        audio, paths = directory.path / name, transcript_paths.get(make_stem_key(name), [])
        if paths or not context.transcript_suffix:
            yield from create_utterances(audio, paths)
        else:
            context.log.unused_reasons[audio] = f"no {context.transcript_suffix} file"
    for stem, paths in transcript_paths.items():
        if stem in directory.audio_by_stem or _DOCUMENT_NAME.match(stem):
            continue
        if sum(1 for _ in read_lines(paths[-1])) == 1:  # A transcript whose recording is missing.
            yield from create_utterances(directory.get_audio_path(stem), paths)
        else:
            context.log.notes.append(f"{paths[-1]} belongs to no recording, and is not used")


def _find_parts(directory: Directory, context: ReadContext) -> list[Part]:
    return find_directory_parts(directory, lambda part: _is_transcribed(part, context))


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(_find_parts(directory, context))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    def read_part(part: Part) -> list[Utterance]:
        directories = [child for child in part.directory.walk() if child.audio_names]
        if context.corpus_version > 1:
            directories = [child for child in directories if _count_pairs(child, context)]
        if len(directories) == 1:
            return list(_read_directory(directories[0], None, context))
        context.log.notes.append("each directory of recordings is taken for one speaker")
        utterances: list[Utterance] = []
        for child in directories:
            speaker = normalize_speaker(child.path.relative_to(part.path).as_posix())
            utterances += _read_directory(child, speaker, context)
        return utterances

    context.log.unused_reasons[directory.path] = "in a directory that has no transcripts"
    return read_parts(_find_parts(directory, context), read_part, context.log)
