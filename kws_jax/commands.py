"""What each subcommand does with its arguments. Each imports what it needs, to start quickly."""

import io
import json
import math
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, cast

import kws_jax
from kws_jax import hosts
from kws_jax.config_file import default_workdir, read_config
from kws_jax.data.text import escape_control_characters
from kws_jax.errors import UserError
from kws_jax.storage import as_path
from kws_jax.tasks.accuracy import describe_words
from kws_jax.tasks.error_rates import describe_error_rates
from kws_jax.tasks.intervals import describe_speakers

_READING_KEYS = "layout", "pattern", "transcript_suffix"
_INSPECT_KEYS = (
    *_READING_KEYS,
    *("languages", "babel_pack", "words", "text_policy", "test_speakers", "dev_speakers"),
)


def _show(arguments: Namespace, results: Any, summary: str) -> None:
    if hosts.is_lead():
        print(json.dumps(results, ensure_ascii=False) if arguments.json else summary, flush=True)


def _enable_compilation_cache() -> None:
    """Called by each command that runs a model. Training's `start_runtime` does the same."""
    from kws_jax.training.compilation_cache import enable_compilation_cache

    enable_compilation_cache()


def _job(arguments: Namespace, suffix: str = "") -> tuple[Any, str]:
    """(the config, its folder)."""
    config = read_config(arguments.config, arguments.overrides)
    default = f"{default_workdir(arguments.config, arguments.overrides)}{suffix}"
    return config, arguments.workdir or default


def train(arguments: Namespace) -> None:
    config, run = _job(arguments)

    from kws_jax.experiments.run import train_and_evaluate

    results = train_and_evaluate(config, run)
    _show(arguments, results, f"Results are in {as_path(run) / 'results.json'}.")


def study(arguments: Namespace) -> None:
    config, folder = _job(arguments, "-study")

    from kws_jax.experiments.keyword_study import run_keyword_study
    from kws_jax.experiments.multilingual_study import run_multilingual_study
    from kws_jax.experiments.search_study import run_search_study

    if arguments.name == "keywords":
        results = run_keyword_study(
            config, folder, arguments.more_epochs, arguments.vocabulary_sizes
        )
    elif arguments.name == "search":
        results = run_search_study(config, folder, arguments.seeds, arguments.random)
    else:
        languages = arguments.sources, arguments.targets
        results = run_multilingual_study(
            config, folder, *languages, arguments.seeds, arguments.vgg_channels
        )
    _show(arguments, results, f"The tables and figures are in {as_path(folder) / 'study.md'}.")


def inspect(arguments: Namespace) -> None:
    from kws_jax.data.inspection import inspect_corpus
    from kws_jax.data.source import Source
    from kws_jax.report.corpus_text import describe_corpus

    chosen = {key: vars(arguments)[key] for key in _INSPECT_KEYS}
    found = inspect_corpus(Source(arguments.data, for_keywords=None, **chosen))
    _show(arguments, found, describe_corpus(found))


def evaluate(arguments: Namespace) -> None:
    _enable_compilation_cache()
    model = kws_jax.load(arguments.run, lm=arguments.lm, beam=arguments.beam)
    if not arguments.negatives and (arguments.snr, arguments.threshold) != (None, None):
        raise UserError("--snr and --threshold are for a detector's scores: give --negatives too.")
    scores = model.evaluate(
        arguments.data,
        arguments.language,
        **{key: vars(arguments)[key] for key in _READING_KEYS},
        include_training_audio=arguments.include_training_audio,
        negatives=arguments.negatives,
        snr_db=arguments.snr,
        threshold=arguments.threshold,
    )
    lines = [model.task.describe(scores)]
    if count := scores.get("training_utterances"):
        lines.append(f"This includes {count:,} utterances that the run trained on.")
    if "speakers" in scores:
        lines.append(describe_speakers(scores))
    if "words" in scores:
        lines.append(describe_words(scores))
    if "detection" in scores:
        from kws_jax.inference.detector_scores import describe_detection

        lines.append(describe_detection(scores["detection"]))
    _show(arguments, scores, "\n".join(lines))


def detect(arguments: Namespace) -> None:
    from kws_jax.data.audio import BadAudio, stream_audio, stream_pcm

    _enable_compilation_cache()
    model = kws_jax.load(arguments.run)
    if arguments.file == "-":
        rate, chunks = (
            arguments.rate,
            stream_pcm(cast(io.BufferedIOBase, sys.stdin.buffer), arguments.channels),
        )
    else:
        rate = model.task.sample_rate
        chunks = stream_audio(Path(arguments.file), rate, math.inf)
    try:
        for event in model.detector(rate, arguments.threshold).events(chunks):
            _show(arguments, event._asdict(), "{:.2f}\t{}\t{:.3f}".format(*event))
    except BadAudio as error:
        raise UserError(f"{arguments.file}: {error}.") from error


def export(arguments: Namespace) -> None:
    from kws_jax.experiments.exporting import describe_export, export_run

    _enable_compilation_cache()
    options = {key: vars(arguments)[key] for key in ("int8", "data", "negatives")}
    found = export_run(arguments.run, arguments.output, arguments.language, **options)
    _show(arguments, found, describe_export(found))


def predict(arguments: Namespace) -> int:
    _enable_compilation_cache()
    model = kws_jax.load(arguments.run, arguments.language, lm=arguments.lm, beam=arguments.beam)
    status = 0
    for path, result in model.predict_files(arguments.files):
        if isinstance(result, UserError):
            print(escape_control_characters(f"error: {path}: {result}."), file=sys.stderr)
            status = 1
        else:
            row = f"{escape_control_characters(path)}\t{result[model.task.answer_field]}"
            _show(arguments, {"path": path, **result}, row)
    return status


def lm(arguments: Namespace) -> None:
    from kws_jax.experiments.language_model import add_language_model

    _enable_compilation_cache()
    options = {key: vars(arguments)[key] for key in ("data", "arpa", "text", "unit", "order")}
    for record in add_language_model(arguments.run, arguments.language, **options):
        lines = [
            f"  {split:5}{name:9}{describe_error_rates(record[split][way])}"
            for split in ("dev", "test")
            for way, name in (("greedy", "greedy"), ("lm", "with it"))
        ]
        title = "{language}: {unit} {order}-grams from {source}; use them with --lm."
        _show(arguments, record, "\n".join([title.format(**record), *lines]))


def report(arguments: Namespace) -> None:
    from kws_jax.report.page import write_report

    path = write_report(
        [*map(as_path, arguments.runs)], arguments.output and as_path(arguments.output)
    )
    _show(arguments, {"path": str(path)}, f"The report is {path}.")
