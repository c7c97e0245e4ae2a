"""What `data.negatives` adds to a run: training windows, hard negatives, and the threshold."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from kws_jax import hosts
from kws_jax.data.batch import Example
from kws_jax.data.clips import Clip, LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.detection_windows import DetectionWindows, negative_clip
from kws_jax.data.negatives import Negatives, Tape
from kws_jax.errors import UserError
from kws_jax.inference.calibration import assess_rate, calibrate_threshold, describe_calibration
from kws_jax.inference.detector import DetectorSettings, whole_track
from kws_jax.inference.detector_scores import Trial, describe_detection, peaks
from kws_jax.inference.windows import Scorer, window_scorer
from kws_jax.storage import read_rows, write_rows
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Task, Variables

logger = logging.getLogger("kws_jax")
_MINED_AT = 0.3, 0.55, 0.8
_MOST_HOURS_MINED = 2
_HARD_SHARE = 0.1  # Of the windows that the mined audio would fill.
_MOST_DEV_WINDOWS = 1000


class Detection:
    def __init__(
        self, config: ConfigDict, task: KeywordTask, negatives: Negatives, words: Sequence[Example]
    ) -> None:
        if not all(negatives.splits.values()):
            raise UserError("data.negatives is too short to split: give it many minutes of speech.")
        self._config, self.negatives = config, negatives
        self._settings = settings = DetectorSettings.of(task, config)
        self._tapes = {name: Tape(clips) for name, clips in negatives.splits.items()}
        self.windows = DetectionWindows(
            words, self._tapes["train"], task.vocabulary, settings.window_samples, config.seed
        )

    @functools.cached_property
    def dev_windows(self) -> list[Clip]:
        """So that validation favours a network that stays silent."""
        tape, window = self._tapes["dev"], self._settings.window_samples
        starts = range(0, len(tape), max(window, len(tape) // _MOST_DEV_WINDOWS))
        return [negative_clip(tape.read(s, window), self._settings.sample_rate) for s in starts]

    def summary(self) -> dict[str, Any]:
        negatives = self.negatives
        return {
            "hours": {split: negatives.hours(split) for split in negatives.splits},
            "with_keyword": negatives.with_keyword,
            "problems": [problem.row() for problem in negatives.problems],
        }

    def announce(self) -> None:
        negatives = self.negatives
        sizes = ", ".join(f"{60 * negatives.hours(name):.1f} {name}" for name in negatives.splits)
        left_out = f"{negatives.with_keyword} utterances that hold a keyword are left out"
        logger.info("  negatives, in minutes: %s; %s", sizes, left_out)
        if problems := negatives.problems:
            logger.info("  %d negatives are unusable. The first: %s.", len(problems), problems[0])

    @hosts.on_lead
    def _hard_starts(self, task: Any, variables: Variables, step: int) -> list[int]:
        tape, window = self._tapes["train"], self._settings.window_samples
        coarse = dataclasses.replace(self._settings, hop_samples=window // 5, smoothing_windows=1)
        count = min(_MOST_HOURS_MINED * 3600 * coarse.sample_rate, len(tape))
        rng = np.random.default_rng([self._config.seed, step])
        start = int(rng.integers(len(tape) - count + 1))
        scores = whole_track(window_scorer(task, variables), coarse, tape.blocks(start, count))[1]
        hardest = peaks(scores, coarse)[: 1 + int(_HARD_SHARE * count / window)]
        logger.info(
            "Step %d: %d hard negatives, scoring up to %.2f.", step, len(hardest), max(scores)
        )
        return (start + coarse.window_ends(hardest) - window).tolist()

    def mining(
        self, task: Task, run: Path, start: int, steps: int
    ) -> dict[int, Callable[[Variables], None]]:
        """What to do after which steps. A resumed run takes up what it had found by `start`."""
        file = run / "hard_negatives.jsonl"
        rows = [row for row in read_rows(file) if row["step"] <= start]

        def keep() -> None:
            write_rows(file, rows)
            self.windows.hard_starts = [place for row in rows for place in row["starts"]]

        def mine(step: int, variables: Variables) -> None:
            starts = self._hard_starts(task, jax.device_get(variables), step)
            rows.append({"step": step, "starts": starts})
            keep()

        keep()
        chosen = {round(share * steps) for share in _MINED_AT}
        return {step: functools.partial(mine, step) for step in chosen if start < step < steps}

    @hosts.on_lead
    def calibrated(
        self, score: Scorer, corpus: Corpus, splits: Mapping[str, LoadedSplit]
    ) -> dict[str, Any]:
        """Chooses the threshold on dev, and scores dev and test with it."""
        detect = self._config.detect
        logger.info("Choosing the threshold, and testing the detector on streams.")
        dev, test = (
            Trial.run(score, self._settings, corpus, n, splits[n], self._tapes[n], detect.snr_db)
            for n in ("dev", "test")
        )
        rate = detect.false_accepts_per_hour
        threshold = calibrate_threshold(dev, rate, self._config.train.label_smoothing)
        results = {
            "threshold": threshold,
            "chosen_for_false_accepts_per_hour": rate,
            "is_extrapolated": rate * dev.hours < 1,
            "dev": dev.scores(threshold),
            "test": test.scores(threshold),
        }
        results |= assess_rate(results)
        log_level = logging.INFO if results["is_rate_met"] else logging.WARNING
        logger.log(log_level, "%s", describe_calibration(results))
        logger.info("%s", describe_detection(results["test"]))
        return results
