"""What a line of wav.scp would read. A command is understood or refused, and never run."""

import getopt
import re
import shlex
from pathlib import PurePosixPath
from typing import NamedTuple

from kws_jax.data.layouts.spans import parse_seconds
from kws_jax.errors import UserError

_SHELL_SYNTAX = re.compile(r"[;&<>()|]+|.*(`|\$\().*")
_SOX_FORMAT = "t:r:c:b:e:DGRqsV", ["type=", "rate=", "channels=", "bits=", "encoding=", "no-dither"]
# We resample and mix down anyway.
_SOX_WITHOUT_EFFECT = re.compile(r"rate( -\w)*( [\d.]+k?)?|downsample( \d+)?|dither|channels 1")
_SOX_EFFECT = re.compile(r" (?=[a-z])")
_FFMPEG_SWITCHES = "-nostdin", "-hide_banner", "-nostats", "-y", "-vn"
_FFMPEG_SELECTORS = "-i", "-ss", "-t", "-to", "-map_channel", "-af"
_FFMPEG_OPTIONS = (
    *_FFMPEG_SELECTORS,
    *("-f", "-ar", "-ac", "-ab", "-b:a", "-acodec", "-c:a", "-sample_fmt"),
    *("-threads", "-v", "-loglevel"),
)
_FFMPEG_CHANNEL = re.compile(r"(?:0\.0\.|pan=(?:mono|1c)\|c0=c)(\d\d?)")


class Entry(NamedTuple):
    file: str
    channel: int | None = None
    start_seconds: float = 0.0
    end_seconds: float | None = None


def _parse_channel(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d?", text):
        raise ValueError(text)
    return int(text) - 1


def _parse_sph2pipe(words: list[str]) -> Entry:
    options, (file,) = getopt.gnu_getopt(words, "f:c:t:pua")
    values = dict(options)
    start, end = (t and parse_seconds(t, "-t") for t in values.get("-t", ":").split(":"))
    channel = _parse_channel(values["-c"]) if "-c" in values else None
    return Entry(file, channel, start or 0.0, end or None)


def _parse_flac(words: list[str]) -> Entry:
    _, (file,) = getopt.gnu_getopt(words, "cdsfF", ["decode", "stdout", "silent", "totally-silent"])
    return Entry(file)


def _parse_sox(words: list[str], previous: Entry | None = None) -> Entry:
    _, (file, *rest) = getopt.getopt(words, *_SOX_FORMAT)
    _, (output, *effects) = getopt.getopt(rest, *_SOX_FORMAT)
    if output != "-" or (file == "-") != bool(previous):
        raise ValueError(output)
    entry = previous or Entry(file)
    for effect in filter(None, _SOX_EFFECT.split(" ".join(effects))):
        match effect.split():
            case ["remix", channel] if entry.channel is None or channel == "1":
                entry = entry._replace(channel=entry.channel or _parse_channel(channel))
            case ["trim", start, *length] if not length[1:] and entry[2:] == (0, None):
                begin = parse_seconds(start, "trim")
                ends = (float(t[1:]) if t[0] == "=" else begin + float(t) for t in length)
                entry = entry._replace(start_seconds=begin, end_seconds=next(ends, None))
                if length and not begin < (entry.end_seconds or 0) < float("inf"):
                    raise ValueError(effect)
            case _ if not _SOX_WITHOUT_EFFECT.fullmatch(effect):
                raise ValueError(effect)
    return entry


def _parse_ffmpeg(words: list[str]) -> Entry:
    *arguments, output = words
    values, remaining = {}, iter(arguments)
    for option in remaining:
        if option in _FFMPEG_SWITCHES:
            continue
        if option not in _FFMPEG_OPTIONS or (option in values and option in _FFMPEG_SELECTORS):
            raise ValueError(option)
        values[option] = next(remaining, "")
    if "-i" not in values or output not in ("-", "pipe:", "pipe:1", "/dev/stdout"):
        raise ValueError(output)
    channel = None
    if selector := values.get("-map_channel") or values.get("-af"):
        if not (match := _FFMPEG_CHANNEL.fullmatch(selector)):
            raise ValueError(selector)
        channel = int(match[1])
    start, end = parse_seconds(values.get("-ss", 0), "-ss"), None
    if "-t" in values:
        end = start + parse_seconds(values["-t"], "-t")
    elif "-to" in values:
        end = parse_seconds(values["-to"], "-to")
        if "-ss" in words[: words.index("-i")] and "-to" in words[words.index("-i") :]:
            end += start  # After an input seek, the output's time starts at zero.
    return Entry(values["-i"], channel, start, end)


_PARSERS = {
    "sph2pipe": _parse_sph2pipe,
    "flac": _parse_flac,
    "sox": _parse_sox,
    "ffmpeg": _parse_ffmpeg,
}


def _split_pipeline(command: str) -> list[list[str]]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    stages: list[list[str]] = [[]]
    for word in lexer:
        if word == "|":
            stages.append([])
        elif _SHELL_SYNTAX.fullmatch(word):
            raise ValueError(word)
        else:
            stages[-1].append(word)
    return stages[:-1]


def parse_entry(text: str) -> Entry:
    advice = "it is never run, so write its output to audio files and list those"
    if re.search(r"\.ark:\d+$", text):
        raise UserError("audio in a Kaldi archive cannot be read: list audio files")
    if not text.endswith("|"):
        return Entry(text.strip('"'))
    program, entry = text.split()[0], None
    try:
        for path, *words in _split_pipeline(text):
            if (program := PurePosixPath(path).name) not in (["sox"] if entry else _PARSERS):
                raise UserError(f"a pipe through {program} is not understood: {advice}")
            entry = _parse_sox(words, entry) if entry else _PARSERS[program](words)
        if entry is None:
            raise ValueError(text)
    except UserError:
        raise
    except (ValueError, getopt.GetoptError) as error:
        raise UserError(f"this use of {program} is not understood ({error}): {advice}") from error
    return entry
