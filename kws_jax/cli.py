"""The kws-jax command's arguments. JAX is imported only once they have been checked."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import kws_jax
from kws_jax import commands, hosts
from kws_jax.data.text import escape_control_characters
from kws_jax.errors import UserError

logger = logging.getLogger("kws_jax")
_OVERRIDE = "--config."
_LANGUAGE_HELP = "needed only if the run has several"
Parser = argparse.ArgumentParser


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} to {most}")
        return int(text)

    return parse


def _number(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not from {least} to {most}")
        return float(text)

    return number


def _wholes(least: int) -> Callable[[str], list[int]]:
    return lambda text: list(map(_whole(least), text.split(",")))


def _command(group: Any, name: str, summary: str, epilog: str = "") -> Parser:
    added = group.add_parser(
        name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
    )
    added.add_argument("--json", action="store_true", help="print the results as JSON")
    return added


def _trainer(group: Any, name: str, summary: str) -> Parser:
    epilog = "Set any key with --config.KEY=VALUE, such as --config.data.path=CORPUS."
    added = _command(group, name, summary, epilog)
    added.add_argument(
        "--config",
        required=True,
        metavar="FILE[:PRESET]",
        help="a file, or a packaged config such as bcresnet_kws or cnn_kws:paper",
    )
    added.add_argument(
        "--workdir", metavar="DIR", help="default: under runs/, named from the config"
    )
    return added


def _add_studies(group: Any) -> None:
    summary = "run or resume a whole study, and write its tables"
    study = group.add_parser("study", help=summary, description=summary)
    studies = study.add_subparsers(dest="name", required=True)
    add = _trainer(studies, "keywords", "the keyword CNN paper's study").add_argument
    add(
        "--more-epochs",
        type=_whole(0),
        metavar="N",
        help="for the best representation; default: four times train.epochs",
    )
    add(
        "--vocabulary-sizes",
        type=_wholes(0),
        default=[],
        metavar="N,N",
        help="for the CNN beside a BiLSTM; default: 3, 10, 30, 100 and so on, and all the words",
    )
    add = _trainer(studies, "multilingual", "the DARTS-ASR paper's study").add_argument
    add("--sources", default="", metavar="L,L", help="to pretrain on; default: the preset's")
    add("--targets", default="", metavar="L,L", help="to recognise; default: the preset's")
    add("--seeds", type=_wholes(0), default=[], metavar="N,N", help="default: the config's seed")
    add(
        "--vgg-channels",
        type=_wholes(1),
        default=[],
        metavar="SMALL,LARGE",
        help="default: the preset's",
    )
    summary = "a search with its controls: several seeds, and random architectures"
    add = _trainer(studies, "search", summary).add_argument
    add("--seeds", type=_wholes(0), default=[0, 1, 2], metavar="N,N", help="default: 0,1,2")
    add("--random", type=_whole(0, 1000), default=5, metavar="N", help="how many; default: 5")


def _add_reading_options(command: Parser) -> None:
    add = command.add_argument
    add("--layout", default="", help="as data.layout, where a corpus could be read in two ways")
    add("--pattern", default="", help="as data.pattern, such as {label}_{speaker}_{index}.wav")
    add("--transcript-suffix", default="", metavar="SUFFIX", help="as data.transcript_suffix")


def _add_inspect(group: Any) -> None:
    command = _command(group, "inspect", "describe a corpus, and list every problem in it")
    add = command.add_argument
    add("data", help="as data.path")
    _add_reading_options(command)
    add("--languages", default="", metavar="L,L", help="default: all")
    add("--babel-pack", default="full", metavar="PACK", help="as data.babel_pack")
    add("--words", default="", metavar="W,W", help="as data.words")
    add("--text-policy", default="default", choices=["default", "verbatim"], help="as the key")
    for split in "test", "dev":
        add(f"--{split}-speakers", default="", metavar="S,S", help=f"as data.{split}_speakers")


def _add_inference(group: Any) -> None:
    evaluate = _command(group, "evaluate", "score a run on a corpus")
    predict = _command(
        group, "predict", "print each file's path, a tab, and its word or transcript"
    )
    for command in evaluate, predict:
        command.add_argument("run", help="a run folder")
        command.add_argument("--lm", action="store_true", help="use the model from kws-jax lm")
        command.add_argument(
            "--beam", type=_whole(1, 4096), metavar="N", help="search a beam of this width"
        )
    evaluate.add_argument("data", help="a corpus: its test split, or all of it if it has no splits")
    evaluate.add_argument(
        "--language",
        "--languages",
        default="",
        help="the folders to take from data, such as de,nl, or else the language that it is in",
    )
    _add_reading_options(evaluate)
    evaluate.add_argument(
        "--include-training-audio",
        action="store_true",
        help="also score audio that the run trained on, which inflates the score",
    )
    predict.add_argument("files", nargs="+", metavar="file", help="a recording")
    predict.add_argument("--language", help=_LANGUAGE_HELP)
    add = evaluate.add_argument
    add("--negatives", default="", help="scores a detector, with this speech that holds no keyword")
    add("--snr", type=_number(-20, 100), metavar="DB", help="of the words in noise; default: 10")

    summary = "print the seconds, word and score of each keyword in a recording or a live stream"
    detect = _command(group, "detect", summary)
    for command in evaluate, detect:
        command.add_argument("--threshold", type=_number(0, 1), help="default: the run's own")
    add = detect.add_argument
    add("run", help="a run folder, trained with data.negatives")
    add("file", help="a recording, or - for raw 16-bit little-endian PCM on standard input")
    add("--rate", type=_whole(1000, 768_000), default=16_000, help="of raw PCM; default: 16000")
    add("--channels", type=_whole(1, 64), default=1, metavar="N", help="of raw PCM; default: 1")

    add = _command(group, "export", "write a model that takes waveforms, and check it").add_argument
    add("run", help="a run folder")
    add("output", help="NAME.onnx, or NAME.jax for jax.export")
    add("--int8", action="store_true", help="quantise a keyword model, and measure it")
    add("--language", help=_LANGUAGE_HELP)
    add("--data", help="a corpus to score both models on; with --int8, where the run's own is now")
    add("--negatives", help="with --int8, where the run's negatives are now")


def _parser() -> Parser:
    parser = _Parser(prog="kws-jax", description=kws_jax.__doc__)
    group = parser.add_subparsers(dest="command", required=True)
    _trainer(group, "train", "train or search a model, or resume its run")
    _add_studies(group)
    _add_inspect(group)
    _add_inference(group)

    add = _command(group, "lm", "give a recogniser a language model, tuned on dev").add_argument
    add("run", help="a run folder")
    add("--arpa", type=Path, metavar="FILE", help="default: a model of the training transcripts")
    add("--text", type=Path, metavar="FILE", help="more sentences to learn from, one on each line")
    add("--unit", choices=["word", "character"], help="default: whichever is better on dev")
    add("--order", type=_whole(2, 12), metavar="N", help="default: 3 words, or 6 characters")
    add("--language", help="default: each of the run's")
    add("--data", help="where the run's corpus is now, if it has moved")

    add = _command(
        group, "report", "write one HTML page that describes and compares runs"
    ).add_argument
    add("runs", nargs="+", metavar="run", help="a run folder, or a study's")
    add("-o", "--output", help="default: report.html, in the folder if there is just one")
    return parser


def _overrides(words: list[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(words)
    for word in remaining:
        if not word.startswith(_OVERRIDE):
            raise UserError(f"Unknown argument {word}: a key is set with --config.KEY=VALUE.")
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{word} needs a value.")
        overrides[key] = value
    return overrides


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's own encoding may lack Tamil.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        if "config" in arguments:
            arguments.overrides = _overrides(rest)
        elif rest:
            parser.error(f"unknown argument {rest[0]}")
        return getattr(commands, arguments.command)(arguments) or 0
    except BrokenPipeError:  # As after `| head -1`, which is how a script waits for a keyword.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        if not isinstance(error, hosts.ReportedElsewhere):
            print(escape_control_characters(f"error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        resuming = " The same command resumes from the last checkpoint."
        logger.warning("%s%s", str(stop) or "Interrupted.", resuming * ("config" in arguments))
        return 128 + getattr(stop, "signal", signal.SIGINT)
