"""One network trained in one folder, and tested."""

import logging
from pathlib import Path
from typing import Any

import jax
from clu import parameter_overview
from flax import serialization

from kws_jax.experiments import adaptation
from kws_jax.experiments.preparation import PreparedData, search_mode
from kws_jax.inference.model import load
from kws_jax.inference.windows import window_scorer
from kws_jax.storage import write_rows
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Scores, Variables
from kws_jax.training.accumulation import accumulated
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.loop import Loop
from kws_jax.training.mesh import replicate
from kws_jax.training.metrics_log import MetricsLog
from kws_jax.training.optimizers import Penalty, make_optimizers
from kws_jax.training.run_folder import RUN_FORMAT
from kws_jax.training.runtime import training_dtype
from kws_jax.training.step import TrainState, initial_state, make_step
from kws_jax.training.stored_features import StoredFeatures

logger = logging.getLogger("kws_jax")
Results = dict[str, Any]

_FEWEST_STEPS = 1000  # An epoch of a tiny corpus is only a step or two.


def total_steps(data: PreparedData, share: float = 1) -> int:
    """`share` of the steps that the config asks for, and then at most `train.max_steps`."""
    train, epoch_steps = data.record.config.train, data.sampler.steps_per_epoch
    fitting = min(round(train.hours_heard / data.epoch_hours()), train.most_epochs)
    epochs = train.epochs or max(fitting, train.fewest_epochs, -(-_FEWEST_STEPS // epoch_steps))
    steps = max(round(share * epochs * epoch_steps), 1)
    return min(steps, train.max_steps or steps)


def _starting_variables(data: PreparedData, fresh: Variables, fine_tuned: Path | None) -> Variables:
    if fine_tuned:
        return adaptation.taken_over(load(fine_tuned).variables, fresh)
    if (config := data.record.config).init_from:
        source = data.source or adaptation.load_source(config)
        return adaptation.adapted(config, data.task, source, fresh)
    return fresh


def _stored_features(data: PreparedData) -> StoredFeatures | None:
    if not isinstance(task := data.task, KeywordTask) or task.front_end.augments or data.detection:
        return None
    return StoredFeatures(task.front_end)


def train(
    data: PreparedData,
    run: Path,
    penalty: Penalty | None = None,
    fine_tuned: Path | None = None,
) -> None:
    """Trains or resumes. A new network takes what it can from the search in `fine_tuned`."""
    config, task, checkpoints = data.record.config, data.task, Checkpoints(run)
    start = int(stored["step"]) if (stored := checkpoints.resumable()) else 0
    if start >= (steps := total_steps(data)):
        logger.info("The run has already taken %d steps.", start)
        return
    epochs = steps / data.sampler.steps_per_epoch
    logger.info("Training from step %d to %d (%.4g epochs).", start, steps, epochs)
    optimizers = make_optimizers(config, steps, penalty)

    def new_state(seed: jax.Array) -> TrainState:
        # The default generator's code would take seconds to compile for so many kernels.
        return initial_state(task.init(jax.random.key(seed, impl="rbg")), optimizers, seed)

    def validate(variables: Variables) -> Scores:
        return data.scored(variables, "dev").scores

    if stored:
        state = serialization.from_state_dict(jax.eval_shape(new_state, config.seed), stored)
    else:
        state = jax.jit(new_state)(config.seed)
        state = state._replace(variables=_starting_variables(data, state.variables, fine_tuned))
    loss = task.training_loss(data.corpus, training_dtype(config.train.precision))
    if rows := config.train.micro_batch_size:
        loss = accumulated(loss, rows)
    step = make_step(loss, optimizers, search_mode(config, task))
    inputs = data.sampler, data.skipped, _stored_features(data)
    outputs = checkpoints, MetricsLog(run, start)
    loop = Loop(config.train, steps, *inputs, step, optimizers, task, validate, *outputs)
    loop.run(state, data.detection.mining(task, run, start, steps) if data.detection else {})


def detection_results(data: PreparedData, variables: Variables) -> Results:
    if not (data.detection and isinstance(data.task, KeywordTask)):
        return {}
    scorer = window_scorer(data.task, variables)
    return {"detection": data.detection.calibrated(scorer, data.corpus, data.splits)}


def tested(data: PreparedData, run: Path) -> tuple[Results, Variables]:
    """(the best checkpoint's results, its variables). Writes predictions.jsonl."""
    task, checkpoints = data.task, Checkpoints(run)
    best = checkpoints.best()
    best_step, variables = best["step"], best["variables"]
    criterion = {
        "error": "lowest dev error, then lowest dev loss",
        "loss": "lowest dev loss",
        "last": "last step",
    }[data.record.config.train.best_by]
    test = data.scored(replicate(variables), "test")
    write_rows(run / "predictions.jsonl", (answer.row() for answer in test.answers))
    logger.info("Test, at step %d: %s", best_step, task.describe(test.scores))
    results = {
        "format_version": RUN_FORMAT,
        "test": test.scores,
        "dev": best["dev"],
        "params": int(parameter_overview.count_parameters(variables["params"])),
        "multiplies": task.multiplies_per_second(variables),
        "best_step": best_step,
        "steps": checkpoints.latest_step,
        "steps_per_epoch": data.sampler.steps_per_epoch,
        "protocol": {
            **task.protocol(data.corpus),
            "test_split": data.corpus.test_source,
            "network": "mixed" if "alpha" in variables else "fixed",
            "checkpoint": criterion,
        },
        "data": data.summary(),
    }
    return results, variables
