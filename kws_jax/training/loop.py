"""The one training loop: steps, logs, validation and checkpoints."""

import dataclasses
import datetime
import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from kws_jax import hosts
from kws_jax.data.prefetch import prefetch
from kws_jax.data.sampler import Draw, Features, Sampler
from kws_jax.errors import Stopped, UserError
from kws_jax.models.cells import edge_alphas
from kws_jax.search.derive import mixing_weights
from kws_jax.tasks.task import Scores, Task, Variables
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.interruption import StopRequests
from kws_jax.training.mesh import replicate, shard_rows
from kws_jax.training.metrics_log import MetricsLog
from kws_jax.training.optimizers import Optimizers
from kws_jax.training.runtime import compiling, use_training_precision
from kws_jax.training.skipped import Skipped
from kws_jax.training.step import TrainState

logger = logging.getLogger("kws_jax")
_STEPS_BEFORE_ESTIMATE = 20
_FEWEST_STEPS_TO_VALIDATE = 250


def _all_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def _progress_bar(start: int, stop: int) -> tqdm:
    redraw_seconds = 0.2 if sys.stderr.isatty() else 30  # In a log file, every redraw stays.
    return tqdm(
        initial=start,
        total=stop,
        unit="step",
        smoothing=0,
        mininterval=redraw_seconds,
        miniters=1,
        disable=not hosts.is_lead(),
    )


def _timed(items: Iterator[Any]) -> Iterator[tuple[Any, float]]:
    """Each item, and the seconds that it kept its caller waiting."""
    asked = time.perf_counter()
    for item in items:
        yield item, time.perf_counter() - asked
        asked = time.perf_counter()


@dataclasses.dataclass
class _Window:
    """The steps since the last logged row."""

    started: float = dataclasses.field(default_factory=time.perf_counter)
    metrics: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    audio_seconds: float = 0
    waited_seconds: float = 0

    def summary(self) -> dict[str, float]:
        rows = jax.device_get(self.metrics)
        seconds = time.perf_counter() - self.started
        return {
            **{name: float(np.mean([row[name] for row in rows])) for name in rows[0]},
            "step_seconds": seconds / len(rows),
            "input_wait_seconds": self.waited_seconds / len(rows),
            "audio_seconds_per_second": self.audio_seconds / seconds,
        }


@dataclasses.dataclass(frozen=True)
class Loop:
    settings: ConfigDict
    """The config's `train` section."""
    total_steps: int
    sampler: Sampler
    skipped: Skipped
    features: Features | None
    step: Any
    optimizers: Optimizers
    task: Task
    validate: Callable[[Variables], Scores]
    checkpoints: Checkpoints
    log: MetricsLog

    def run(self, state: TrainState, pauses: Mapping[int, Callable[[Variables], None]]) -> None:
        """Trains from `state.step` to `total_steps`.

        Each of `pauses` is called after its step, and before any later batch is read.
        """
        start = int(state.step)
        state = replicate(state)
        compiled = self._compile(state, start)
        stretches = itertools.pairwise([start, *sorted(pauses), self.total_steps])
        loaded = _timed(item for own in stretches for item in prefetch(self._load, range(*own)))
        bar = _progress_bar(start, self.total_steps)
        with bar, logging_redirect_tqdm([logger]), StopRequests() as stop:
            window, first_ticks = _Window(), [time.perf_counter()]
            for step, ((draw, batches), waited) in enumerate(loaded, start + 1):
                state, metrics = compiled[draw.bucket.shape](state, *batches)
                # Looking one step back keeps the device busy while the host waits.
                if window.metrics and not np.isfinite(window.metrics[-1]["loss"]):
                    self._stop_diverged(step - 1)
                window.metrics.append(metrics)
                window.audio_seconds += sum(example.clip.seconds for example in draw.train)
                window.waited_seconds += waited
                bar.update()
                if step - start <= _STEPS_BEFORE_ESTIMATE:
                    first_ticks.append(time.perf_counter())
                if step - start == _STEPS_BEFORE_ESTIMATE:
                    self._estimate_end(step, first_ticks)

                validating, signal = self._validates(step), stop.agreed()
                saving = validating or signal or step % self.settings.checkpoint_every == 0
                if saving or step % self.settings.log_every == 0 or step == 1 or step in pauses:
                    row = self._log_window(step, window)
                    if space := self.task.search_space:
                        alpha = jax.device_get(edge_alphas(state.variables))
                        self.log.write_alpha(step, mixing_weights(space, alpha))
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                    self.skipped.settle()
                    if step in pauses:
                        pauses[step](state.variables)
                    if saving:
                        state = self._save(state, step, validating)
                    else:
                        self.log.flush(now=False)
                    window = _Window()
                if signal:
                    break
            if signal := stop.agreed_at_last():
                raise Stopped(signal, step)

    def _load(self, step: int) -> tuple[Draw, Any]:
        draw = self.sampler.draw(step)
        return draw, shard_rows(draw.load(self.skipped.add, self.features))

    def trace_step(self, state: TrainState, step: int) -> jax.stages.Traced:
        """Traces the training step for the batch shape of `step`, at the configured precision."""
        _, batches = self._load(step)
        with use_training_precision(self.settings.precision):
            return self.step.trace(state, *batches)

    def _compile(self, state: TrainState, start: int) -> dict[Any, Any]:
        """Compiles the shapes ahead, so that step times and the estimate hold no compilation."""
        # Two epochs' worth of steps hold a whole epoch, and so every shape.
        stop = min(start + 2 * self.sampler.steps_per_epoch, self.total_steps)
        steps = {self.sampler.draw(step).bucket.shape: step for step in range(start, stop)}
        logger.info("Compiling the step for %d batch shape%s.", len(steps), "s" * (len(steps) > 1))
        # One shape compiles while Python traces the next.
        with compiling(), ThreadPoolExecutor(1) as compiler:
            jobs = {
                shape: compiler.submit(self.trace_step(state, step).lower().compile)
                for shape, step in steps.items()
            }
        return {shape: job.result() for shape, job in jobs.items()}

    def _ends_plateau_epoch(self, step: int) -> bool:
        return self.settings.schedule == "plateau" and step % self.sampler.steps_per_epoch == 0

    def _validates(self, step: int) -> bool:
        interval = self.settings.validate_every or max(
            self.sampler.steps_per_epoch, _FEWEST_STEPS_TO_VALIDATE
        )
        return step % interval == 0 or step == self.total_steps or self._ends_plateau_epoch(step)

    def _log_window(self, step: int, window: _Window) -> dict[str, float]:
        row = window.summary()
        if not _all_finite(row):
            self._stop_diverged(step)
        row["learning_rate"] = row.pop("rate_scale") * self.settings.learning_rate
        self.log.write(step, {"epoch": step / self.sampler.steps_per_epoch, **row})
        return row

    def _estimate_end(self, step: int, ticks: list[float]) -> None:
        step_seconds = np.median(np.diff(ticks))  # The first step of each shape is slow.
        left = datetime.timedelta(seconds=round((self.total_steps - step) * step_seconds))
        end = f"{datetime.datetime.now() + left:%a %H:%M}"
        logger.info("%.2f s a step: about %s to go, ending %s.", step_seconds, left, end)

    def _save(self, state: TrainState, step: int, validating: bool) -> TrainState:
        scores = self.validate(state.variables) if validating else {}
        dev = self.task.logged(scores) if scores else {}
        if dev and self._ends_plateau_epoch(step):
            _, plateau = self.optimizers.plateau.update({}, state.plateau, value=dev["loss"])
            state = state._replace(plateau=replicate(plateau))
        on_host = jax.device_get(state)
        # The plateau's best loss starts at infinity.
        if not _all_finite((on_host._replace(plateau=None), dev)):
            self._stop_diverged(step)
        metrics = {}
        if dev:
            self.log.write(step, {f"dev_{name}": value for name, value in dev.items()})
            logger.info("Step %d: dev loss %.3f, %s", step, dev["loss"], self.task.describe(scores))
            # Ties in the error are common, at 0% and at 100%.
            costs = [self.task.error(scores), dev["loss"]]
            costs_by_criterion = {"error": costs, "loss": costs[1:], "last": [-step]}
            metrics = {"dev": dev, "costs": costs_by_criterion[self.settings.best_by]}
        self.log.flush(now=True)
        self.checkpoints.save(on_host, metrics)
        return state

    def _stop_diverged(self, step: int) -> NoReturn:
        self.log.flush(now=True)
        saved = self.checkpoints.latest_step
        kept = f"The last good checkpoint is step {saved}" if saved else "No checkpoint was saved"
        raise UserError(
            f"The loss became NaN or infinite by step {step}. {kept}. "
            "Try a lower train.learning_rate in a new run folder."
        )
