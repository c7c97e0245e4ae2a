"""Times training on 100,000 clips and on 100 hours of utterances, each beside a tenth of itself.

    python -m benchmarks.large_corpus SCRATCH [--words CORPUS] [--speech CORPUS]

The corpora take 11 GB in SCRATCH, and are kept for the next time. Linux only.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.repeated_corpora import write_clips, write_utterances

_COLUMNS = {
    "first_step_seconds": "first step, less compiling (s)",
    "compile_seconds": "compiling (s)",
    "peak_gb": "peak memory (GB)",
    "step_ms": "step (ms)",
    "waiting_percent": "waiting for input (%)",
}


def _forget_pages(corpus: Path) -> None:
    """So that a first run reads the disk, as it does for a corpus that was not just written."""
    os.sync()
    for path in corpus.rglob("*.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _train(config: list[str], corpus: Path, scratch: Path, steps: int, seed: int) -> dict[str, Any]:
    shutil.rmtree(run := scratch / "run", ignore_errors=True)
    command = [sys.executable, "-m", "benchmarks.watched_run", str(run), str(steps)]
    command += [*config, f"--config.data.path={corpus}", f"--config.seed={seed}"]
    environment = os.environ | {"KWS_JAX_CACHE": str(scratch / "cache")}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--words", default="", help="clips to repeat; default: the built-in ones")
    parser.add_argument("--speech", default="", help="utterances to repeat; likewise")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--buckets", help="for the utterances; fewer compile sooner")
    parser.add_argument("--only", choices=["clips", "utterances", "writing"])
    arguments = parser.parse_args()
    scratch = arguments.scratch
    search = ["--config=darts_asr", f"--config.data.buckets={arguments.buckets}"]
    jobs = {
        "clips": (
            ["--config=bcresnet_kws"],
            write_clips(arguments.words, scratch / "clips", 100_000),
        ),
        "utterances": (search, write_utterances(arguments.speech, scratch / "speech", 100)),
    }
    print("| corpus | run |", " | ".join(_COLUMNS.values()), "|")
    print("|---" * (2 + len(_COLUMNS)) + "|")
    for name, (config, (whole, tenth)) in jobs.items():
        if arguments.only not in (None, name):
            continue
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        _forget_pages(whole)
        # Each run has its own seed, so none reads the audio that the last left in memory.
        for seed, (title, corpus) in enumerate(
            [("first", whole), ("next", whole), ("tenth", tenth)]
        ):
            found = _train(config, corpus, scratch, arguments.steps, seed)
            figures = " | ".join(f"{found[key]:.3g}" for key in _COLUMNS)
            print(f"| {name} | {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
