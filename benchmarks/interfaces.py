"""Each command as a user runs it: a whole process, the first time and again. Linux only."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import kws_jax
from kws_jax.config_file import read_config
from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import read_corpus
from kws_jax.data.source import Source
from kws_jax.experiments.preparation import prepare
from kws_jax.storage import read_rows
from kws_jax.training.run_folder import RunRecord

_FILES, _LONG_SECONDS, _LIVE_SECONDS, _LIVE_CHUNK = 1000, 3600, 30, 320


def _start(scratch: Path, *arguments: Any) -> subprocess.Popen:
    """With a cache of its own, so that the first time is really the first."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"KWS_JAX_CACHE": str(scratch / "cache")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=environment, **quiet)


def _watched(
    scratch: Path, arguments: Sequence[Any], is_done: Callable[[], Any]
) -> tuple[float, float, int | None]:
    """(seconds, peak GB, any exit status). `wait4` would count this process's memory too."""
    started, peak = time.perf_counter(), 0
    with _start(scratch, *arguments) as process:
        while (status := process.poll()) is None and not is_done():
            found = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[0]) if found else peak
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        process.kill()
    return seconds, peak * 1024 / 1e9, status


def _whole(scratch: Path, *arguments: Any) -> tuple[float, float]:
    """(seconds, peak GB)."""
    seconds, peak, status = _watched(scratch, arguments, lambda: False)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, arguments))[:200]}")
    return seconds, peak


def _to_first_step(scratch: Path, config: str, corpus: str) -> tuple[float, float]:
    run = Path(tempfile.mkdtemp(dir=scratch))
    job = "train", f"--config={config}", f"--config.data.path={corpus}", f"--workdir={run}"
    seconds, peak, status = _watched(
        scratch, ("-m", "kws_jax", *job), lambda: read_rows(run / "metrics.jsonl")
    )
    if status is not None:
        sys.exit(f"Training {config} failed.")
    return seconds, peak


def _recordings(corpus: str, for_keywords: bool, folder: Path) -> tuple[list[Path], Path]:
    """(a thousand files, an hour in one), from the test split over and over."""
    utterances = read_corpus(Source(corpus, for_keywords=for_keywords)).splits["test"]
    audio = [clip.samples() for clip in load_clips(utterances[:_FILES]).clips]
    folder.mkdir()
    files, hour = [folder / f"{index}.wav" for index in range(_FILES)], folder / "hour.wav"
    for file, samples in zip(files, itertools.cycle(audio)):
        soundfile.write(file, samples, SAMPLE_RATE)
    soundfile.write(
        hour, np.resize(np.concatenate(audio), _LONG_SECONDS * SAMPLE_RATE), SAMPLE_RATE
    )
    return files, hour


def _live_share(run: str, recording: Path) -> float:
    """Of one core, for chunks of 20 ms that come at their own pace."""
    detector = kws_jax.load(run).detector(SAMPLE_RATE)
    samples = soundfile.read(recording, _LIVE_SECONDS * SAMPLE_RATE, dtype="int16")[0]
    started, used = time.perf_counter(), time.process_time()
    for start in range(0, len(samples), _LIVE_CHUNK):
        time.sleep(max(started + start / SAMPLE_RATE - time.perf_counter(), 0))
        detector.feed(samples[start : start + _LIVE_CHUNK])
    return (time.process_time() - used) / _LIVE_SECONDS


def _padding_share(corpus: str) -> float:
    """Of the frames that an epoch computes, with empty rows."""
    sampler = prepare(read_config("darts_asr", {"data.path": corpus}), None).sampler
    draws = list(sampler.draws(0, sampler.steps_per_epoch))
    real = sum(example.clip.sample_count for draw in draws for example in draw.train)
    return 1 - real / sum(draw.bucket.shape[0] * draw.bucket.shape[1] for draw in draws)


def measure(detector: str, recogniser: str, uneven_speech: str, only: list[str]) -> Iterator[dict]:
    """Each run must still find its corpus, and the recogniser must have a language model."""
    words, speech = (RunRecord.read(Path(run)).config.data.path for run in (detector, recogniser))
    with tempfile.TemporaryDirectory() as name:
        clips, _ = _recordings(words, True, (scratch := Path(name)) / "words")
        utterances, hour = _recordings(speech, False, scratch / "speech")
        commands = {
            "`--help`": ["--help"],
            "`inspect`, words": ["inspect", words],
            "`inspect`, speech": ["inspect", speech],
            "`predict`, a word": ["predict", detector, clips[0]],
            "`predict`, 1,000 words": ["predict", detector, *clips],
            "`predict`, an utterance": ["predict", recogniser, utterances[0]],
            "`predict`, 1,000 utterances": ["predict", recogniser, *utterances],
            "`predict`, an hour": ["predict", recogniser, hour],
            "`predict --lm`, an hour": ["predict", recogniser, "--lm", hour],
            "`evaluate`, words": ["evaluate", detector, words],
            "`evaluate`, speech": ["evaluate", recogniser, speech],
            "`detect`, a second": ["detect", detector, clips[0]],
            "`detect`, an hour": ["detect", detector, hour],
            "`export`, keywords": ["export", detector, scratch / "words.onnx"],
            "`export`, recogniser": ["export", recogniser, scratch / "speech.onnx"],
        }
        loading = "import sys, kws_jax; kws_jax.load(sys.argv[1])"
        starts = ("darts_asr", speech), ("vgg_asr", speech), ("bcresnet_kws", words)
        jobs = {
            "`import` and `load`": (_whole, "-c", loading, recogniser),
            **{title: (_whole, "-m", "kws_jax", *own) for title, own in commands.items()},
            **{f"`{own[0]}`, to its first step": (_to_first_step, *own) for own in starts},
        }
        for title, (timed, *arguments) in jobs.items():
            if only and not any(word in title for word in only):
                continue
            (first, _), (again, peak) = (timed(scratch, *arguments) for _ in range(2))
            figures = {"first, s": f"{first:.1f}", "again, s": f"{again:.1f}", "GB": f"{peak:.1f}"}
            yield {"command": title, **figures}
        if not only or any(word in "`detect`, live" for word in only):
            print(f"\nA live stream takes {_live_share(detector, hour):.1%} of a core.")
    print(f"Padding is {_padding_share(uneven_speech or speech):.1%} of the frames.")
