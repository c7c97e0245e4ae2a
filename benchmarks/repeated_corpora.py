"""Large corpora, made by repeating a small one with a little noise, so that no two files match."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import Source, read_corpus
from kws_jax.data.utterance import Utterance

_SPEAKERS = 1000


def _repeats(source: Source) -> Iterator[tuple[int, Utterance, np.ndarray]]:
    clips = load_clips(read_corpus(source).splits["train"]).clips
    rng = np.random.default_rng(0)
    for index, place in enumerate(itertools.cycle(rng.permutation(len(clips)))):
        samples = clips[place].samples() * np.float32(rng.uniform(0.5, 0.9))
        yield index, clips[place].utterance, samples + 1e-4 * rng.random(len(samples), np.float32)


def write_clips(words: str, folder: Path, count: int) -> tuple[Path, Path]:
    """(one-second WAV files in a folder for each word, a tenth of them)."""
    whole, tenth = folder / "whole", folder / "tenth"
    if not (folder / "done").exists():
        for index, utterance, samples in itertools.islice(
            _repeats(Source(words, for_keywords=True)), count
        ):
            name = Path(utterance.word, f"{index % _SPEAKERS}_nohash_{index}.wav")
            (whole / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(whole / name, np.resize(samples, SAMPLE_RATE), SAMPLE_RATE)
            if index < count // 10 and not (tenth / name).exists():
                (tenth / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(whole / name, tenth / name)
        (folder / "done").touch()
    return whole, tenth


def write_utterances(speech: str, folder: Path, hours: float) -> tuple[Path, Path]:
    """(a folder of FLAC files with a manifest that gives no durations, a tenth's manifest)."""
    whole, tenth = folder / "whole", folder / "tenth.jsonl"
    if not tenth.exists():
        lines, seconds = [], 0.0
        for index, utterance, samples in _repeats(Source(speech)):
            if (seconds := seconds + len(samples) / SAMPLE_RATE) > hours * 3600:
                break
            path = whole.absolute() / str(speaker := index % _SPEAKERS) / f"{index}.flac"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples, SAMPLE_RATE)
            row = {"audio_filepath": str(path), "text": utterance.text, "speaker": speaker}
            lines.append(json.dumps(row) + "\n")
        (whole / "all.jsonl").write_text("".join(lines))
        tenth.write_text("".join(lines[: len(lines) // 10]))
    return whole, tenth
