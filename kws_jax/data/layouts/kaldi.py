"""Kaldi data directories: wav.scp and text, and optionally segments and utt2spk."""

import dataclasses
from collections.abc import Callable

from kws_jax.data.layouts.audio_paths import AudioPathResolver
from kws_jax.data.layouts.context import ReadContext, ReadLog, normalize_speaker
from kws_jax.data.layouts.directory import Directory, is_audio_name
from kws_jax.data.layouts.kaldi_pipes import parse_entry
from kws_jax.data.layouts.parts import find_directory_parts, read_parts
from kws_jax.data.layouts.spans import parse_seconds
from kws_jax.data.utterance import Listing, Utterance
from kws_jax.errors import UserError

_USED_FILES = "wav.scp", "text", "segments", "utt2spk", "spk2utt"


def _read_mapping[Value](
    directory: Directory, name: str, parse: Callable[[str, str], Value], log: ReadLog
) -> dict[str, Value]:
    """Maps the ID at the start of each line to `parse(the rest of the line, its origin)`."""
    values: dict[str, Value] = {}

    def parse_line(line: str, origin: str) -> tuple[str, Value]:
        key, *rest = line.split(maxsplit=1)
        if key in values:
            raise UserError(f"{key} is listed twice")
        return key, parse("".join(rest).strip(), origin)

    if path := directory.find_file(name):
        values.update(log.parse_lines(path, parse_line))
    return values


def _read_directory(directory: Directory, log: ReadLog) -> list[Utterance]:
    if not directory.find_file("text"):
        raise UserError(
            f"{directory.path} has wav.scp, but no file named text with the transcripts."
        )
    resolver = AudioPathResolver(directory)

    def parse_recording(text: str, origin: str) -> Utterance:
        file, channel, start, end = parse_entry(text)
        duration = None if end is None else round(end - start, 6)
        return Utterance(resolver.resolve(file), "", origin, start, duration, channel=channel)

    def make_missing_audio(key: str, file_name: str, origin: str) -> Utterance:
        """The path gives the reason. The utterance must still count in a score."""
        description = f"({key.replace('/', ' ')} is not in {file_name})"
        return Utterance(directory.path / description, "", origin)

    def parse_segment(text: str, origin: str) -> Utterance:
        fields = text.split()
        if len(fields) not in (3, 4) or not all(field.isdecimal() for field in fields[3:]):
            raise UserError(
                "a segment has an id, a recording, a start, an end and optionally a channel"
            )
        recording = recordings.get(fields[0]) or make_missing_audio(fields[0], "wav.scp", origin)
        start = parse_seconds(fields[1], "start")
        is_open_ended = fields[2].rstrip("0").rstrip(".") == "-1"
        end = recording.duration_seconds if is_open_ended else parse_seconds(fields[2], "end")
        channel = recording.channel
        if channel is None and len(fields) == 4:
            channel = int(fields[3][:4])
        return dataclasses.replace(
            recording,
            origin=origin,
            offset_seconds=recording.offset_seconds + start,
            duration_seconds=None if end is None else round(end - start, 6),
            channel=channel,
        )

    recordings = _read_mapping(directory, "wav.scp", parse_recording, log)
    source_name, segments = "wav.scp", recordings
    if directory.find_file("segments"):
        source_name, segments = "segments", _read_mapping(directory, "segments", parse_segment, log)
        segmented_paths = {segment.audio for segment in segments.values()}
        if bare_count := sum(r.audio not in segmented_paths for r in recordings.values()):
            log.notes.append(f"{bare_count} recordings in {directory.path} have no segment")
    texts = _read_mapping(directory, "text", lambda text, origin: (text, origin), log)
    speakers = _read_mapping(directory, "utt2spk", lambda name, _: normalize_speaker(name), log)
    # Where speakers are unknown, Kaldi makes each utterance its own speaker.
    if all(speaker == normalize_speaker(key) for key, speaker in speakers.items()):
        speakers = {}
    other_files = (n for n in directory.file_names if n.lower() not in _USED_FILES)
    log.add_unused_fields(directory.path, (n for n in other_files if not is_audio_name(n)))
    return [
        dataclasses.replace(
            segments.get(key) or make_missing_audio(key, source_name, texts[key][1]),
            text=texts.get(key, [""])[0],
            speaker=speakers.get(key),
        )
        for key in texts | segments
    ]


def _is_data_directory(directory: Directory) -> bool:
    return bool(directory.find_file("wav.scp"))


def is_match(directory: Directory, context: ReadContext) -> bool:
    return bool(find_directory_parts(directory, _is_data_directory))


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    log, parts = context.log, find_directory_parts(directory, _is_data_directory)
    part_paths = {part.path for part in parts}
    for candidate in directory.walk(max_depth=1):
        if candidate.path not in part_paths and _is_data_directory(candidate):
            log.notes.append(f"the Kaldi data directory {candidate.path} is not used")
    return read_parts(parts, lambda part: _read_directory(part.directory, log), log)
