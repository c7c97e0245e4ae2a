"""A config -> the task and the data of a run, with every utterance used or accounted for."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from kws_jax.architecture_file import read_architecture
from kws_jax.data.audio_index import AudioIndex, RunAudio
from kws_jax.data.batch import Example
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus, read_corpus
from kws_jax.data.layouts.context import CORPUS_VERSION
from kws_jax.data.negatives import read_negatives
from kws_jax.data.sampler import Sampler
from kws_jax.data.source import Source
from kws_jax.data.text import escape_control_characters, format_names
from kws_jax.data.utterance import SPLITS, Problem
from kws_jax.errors import UserError
from kws_jax.experiments import adaptation
from kws_jax.experiments.detection import Detection
from kws_jax.inference.model import Model
from kws_jax.tasks.choice import task_class
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.tasks.task import Scored, Task, Variables
from kws_jax.training.evaluation import score
from kws_jax.training.run_audio import exclude_training_audio, index_corpus, read_stored_run_audio
from kws_jax.training.run_folder import RunRecord
from kws_jax.training.skipped import Skipped
from kws_jax.training.step import BILEVEL_MODES

logger = logging.getLogger("kws_jax")
_MAX_NAMES_IN_SUMMARY = 20


def search_mode(config: ConfigDict, task: Task) -> str:
    return config.search.mode if task.search_space and config.adapt != "weights" else "fixed"


@dataclasses.dataclass(frozen=True)
class PreparedData:
    corpus: Corpus
    record: RunRecord
    task: Task
    examples: list[Example]
    splits: dict[str, LoadedSplit]
    skipped: Skipped
    source: Model | None
    """The run that `init_from` names, unless it is gone and this run has already started."""
    audio: RunAudio
    detection: Detection | None = None

    @functools.cached_property
    def sampler(self) -> Sampler:
        config = self.record.config
        is_bilevel = search_mode(config, self.task) in BILEVEL_MODES
        return Sampler(
            self.examples,
            batch_size=config.train.batch_size,
            lengths=self.task.bucket_lengths(self.examples, config),
            held_out_share=config.search.held_out_share if is_bilevel else 0,
            seed=config.seed,
            devices=jax.device_count(),
            language_exponent=config.data.get("language_exponent", 1),
            vary=self.detection.windows if self.detection else None,
        )

    def changed(self, **fields: Any) -> "PreparedData":
        """The same utterances, for a phase of the run whose record has these fields."""
        record = dataclasses.replace(self.record, **fields)
        return dataclasses.replace(self, record=record, task=record.task())

    def scored(self, variables: Variables, split: str) -> Scored:
        own = self.splits[split]
        if self.detection and split == "dev":
            own = own._replace(clips=own.clips + self.detection.dev_windows)
        found = score(self.task, variables, own)
        for problem in found.missed:
            self.skipped.add(problem, split)
        self.skipped.settle()
        return found

    def hours(self, split: str, language: str | None = None) -> float:
        clips = self.splits[split].clips
        return sum(c.seconds for c in clips if language in (None, c.utterance.language)) / 3600

    def epoch_hours(self) -> float:
        """The audio in an epoch, towards `train.hours_heard`."""
        examples = (e for bucket in self.sampler.buckets for e in bucket.train + bucket.held_out)
        repeats = self.sampler.repeats
        return sum(self.task.seconds_heard(e.clip) * repeats[e.head] for e in examples) / 3600

    def summary(self) -> dict[str, Any]:
        splits: dict[str, dict[str, Any]] = {
            name: {
                "utterances": len(self.corpus.splits[name]),
                "hours": self.hours(name),
                "problems": self.skipped.counts(name),
                "left_out": split.left_out,
                "generated": split.generated,
                "made": self.corpus.made_splits.get(name),
                **({} if name == "train" else {"speakers": self.corpus.list_speakers(name)}),
            }
            for name, split in self.splits.items()
        }
        splits["train"]["held_out"] = sum(len(bucket.held_out) for bucket in self.sampler.buckets)
        if len(self.task.heads) > 1:
            splits["train"]["languages"] = {
                head.language: {"hours": self.hours("train", head.language), "repeats": repeats}
                for head, repeats in zip(
                    self.task.heads, self.sampler.repeats.tolist(), strict=True
                )
            }
        corpus = self.corpus
        negatives_notes = self.detection.negatives.notes if self.detection else ()
        return {
            "name": corpus.name,
            "layout": corpus.layout,
            "languages": [*corpus.languages],
            "synthetic": corpus.synthetic,
            "notes": [*corpus.notes, *(f"negatives: {note}" for note in negatives_notes)],
            **corpus.accounting.to_json(_MAX_NAMES_IN_SUMMARY),
            **splits,
            **({"negatives": self.detection.summary()} if self.detection else {}),
        }

    def announce(self) -> None:
        summary = self.summary()
        synthetic = ", synthetic speech" * summary["synthetic"]
        logger.info("Data: %s%s, in the %s layout.", summary["name"], synthetic, summary["layout"])
        for split in SPLITS:
            split_summary = summary[split]
            notes = [
                f"{split_summary['utterances']} utterances",
                f"{60 * split_summary['hours']:.1f} minutes",
            ]
            counted = {
                "held_out": "held out for alpha",
                "left_out": "left out by the choice of words",
                "generated": "of silence added",
            }
            notes += [
                f"{split_summary[key]} {meaning}"
                for key, meaning in counted.items()
                if split_summary.get(key)
            ]
            if split_summary["made"]:
                notes.append(f"made {split_summary['made']}")
            fate = "skipped" if split == "train" else "scored as missed"
            for reason, count in split_summary["problems"].items():
                notes.append(f"{count} {fate} ({reason}: see skipped.jsonl)")
            logger.info("  %s: %s", split, ", ".join(notes))
            if speakers := split_summary.get("speakers"):
                names = format_names(speakers, _MAX_NAMES_IN_SUMMARY)
                logger.info("    speakers: %s", escape_control_characters(names))
        for language, split_summary in summary["train"].get("languages", {}).items():
            size, repeats = (
                f"{60 * split_summary['hours']:.1f} minutes",
                f"{split_summary['repeats']:.3g}",
            )
            logger.info("  %s: %s to train on, heard %s x an epoch", language, size, repeats)
        if self.detection:
            self.detection.announce()
        for note in summary["notes"]:
            logger.info("  Note: %s.", escape_control_characters(note))


def _in_language(split: LoadedSplit, language: str) -> LoadedSplit:
    return LoadedSplit(
        [clip for clip in split.clips if clip.utterance.language == language],
        [problem for problem in split.problems if problem.utterance.language == language],
    )


def _check_usable(split: LoadedSplit, name: str, corpus: Corpus) -> None:
    if len(split.clips) == split.generated:
        cause = f"The first: {split.problems[0]}" if split.problems else "None has a chosen word"
        raise UserError(f"No {name} utterance is usable. {cause}.")
    if not any(clip.utterance.word for clip in split.clips):
        raise UserError(f"Every transcript in the {name} split of {corpus.name} is empty.")


def _with_negatives(data: PreparedData, task: KeywordTask) -> PreparedData:
    config, keywords = data.record.config, task.vocabulary.keywords
    negatives = read_negatives(config.data.negatives, keywords, task.sample_rate)
    negatives = negatives.separate_from(data.audio)
    detection = Detection(config, task, negatives, data.examples)
    data = data.changed(data_fingerprint=data.record.data_fingerprint + negatives.fingerprint)
    return dataclasses.replace(
        data,
        examples=detection.windows.examples,
        audio=data.audio | negatives.audio,
        detection=detection,
    )


def _load_inherited_audio(source: Model | None, run_directory: Path | None) -> AudioIndex:
    """Returns what the starting weights were trained on. A resumed run has stored it."""
    if run_directory and (stored := read_stored_run_audio(run_directory)):
        return stored.inherited
    return source.load_run_audio().train if source else AudioIndex()


def prepare(
    config: ConfigDict, earlier: RunRecord | None, run_directory: Path | None = None
) -> PreparedData:
    """`earlier` is the record of the run that this one resumes, which is in `run_directory`."""
    source, started_from, inherited = None, None, {}
    if earlier and config.init_from and adaptation.source_is_gone(config):
        started_from, inherited = earlier.origin, earlier.learned
    elif config.init_from:
        source = adaptation.load_source(config)
        started_from, inherited = adaptation.origin(source), adaptation.inherited(config, source)
    if file := config.model.get("architecture"):
        inherited = inherited | {"candidates": read_architecture(file).candidates}
    corpus_version = earlier.corpus_version if earlier else CORPUS_VERSION
    corpus = read_corpus(Source.from_config(config, corpus_version))
    learned = task_class(config).learn(config, corpus) | inherited
    record = RunRecord(config, learned, corpus.fingerprint(), started_from, corpus_version)
    inherited_audio = _load_inherited_audio(source, run_directory if config.init_from else None)
    corpus = exclude_training_audio(corpus, corpus.index_split("train") | inherited_audio)
    audio = index_corpus(corpus) | RunAudio(train=inherited_audio, inherited=inherited_audio)
    task = record.task()
    splits = {name: task.load_split(corpus, name) for name in SPLITS}

    examples: list[Example] = []
    for clip in splits["train"].clips:
        if isinstance(example := task.example(len(examples), clip, config), Problem):
            splits["train"].problems.append(example)
        else:
            examples.append(example)
    splits["train"] = splits["train"]._replace(clips=[example.clip for example in examples])
    for name, split in splits.items():
        _check_usable(split, name, corpus)
        for head in task.heads if len(task.heads) > 1 else ():
            _check_usable(_in_language(split, head.language), f"{head.language} {name}", corpus)
    skipped = Skipped(corpus, splits, config.data.max_bad_share)
    data = PreparedData(corpus, record, task, examples, splits, skipped, source, audio)
    if isinstance(task, KeywordTask) and config.data.negatives:
        return _with_negatives(data, task)
    return data
