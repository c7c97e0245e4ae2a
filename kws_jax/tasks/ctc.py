"""Speech recognition with CTC, in one language or with a head for each of several."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.data.batch import Batch, Example, pad_rows
from kws_jax.data.buckets import bucket_lengths, worthwhile_buckets
from kws_jax.data.clips import Clip, LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.text import BLANK, CharacterSet
from kws_jax.data.text_policy import TextPolicy, describe_text_policies, tidy_spacing
from kws_jax.data.utterance import TOO_LONG, Problem, Utterance, get_speaker_names
from kws_jax.decoding.paths import Decoder, greedy, timed_words
from kws_jax.errors import UserError
from kws_jax.features.augmentation import SpecAugment
from kws_jax.features.front_end import FrontEnd
from kws_jax.features.log_mel import HOP_SAMPLES
from kws_jax.layers.masking import frame_mask
from kws_jax.models.architecture import EdgeCandidates
from kws_jax.models.recogniser import Recogniser
from kws_jax.tasks.error_rates import INTERVAL_METHOD, compute_error_rates, describe_error_rates
from kws_jax.tasks.recognisers import make_recogniser
from kws_jax.tasks.task import (
    Answer,
    Head,
    Scored,
    Scores,
    Task,
    TaskLoss,
    Variables,
    utterance_keys,
)

# At inference, lengths double from here, so that any audio compiles to a handful of shapes.
_SHORTEST_SAMPLES = 2 * SAMPLE_RATE
_IMPOSSIBLE = -1e4


@jax.jit
@jax.default_matmul_precision("highest")  # Optax selects log-probabilities by a one-hot product.
def row_losses(
    logits: jax.Array, frame_counts: jax.Array, labels: jax.Array, label_counts: jax.Array
) -> jax.Array:
    """The negative log-likelihood of each row, or zero where it has no labels."""
    losses = optax.ctc_loss(
        logits,
        (~frame_mask(frame_counts, logits[..., 0])).astype(logits.dtype),
        labels,
        (~frame_mask(label_counts, labels)).astype(logits.dtype),
        blank_id=BLANK,
    )
    return jnp.where(label_counts > 0, losses, 0)


@dataclasses.dataclass(frozen=True)
class CtcTask(Task):
    network: Recogniser
    front_end: FrontEnd
    languages: tuple[str, ...]
    characters: tuple[CharacterSet, ...]
    text_policies: tuple[TextPolicy, ...]
    # These act on the logits only, so a change must not make the network compile again.
    language: str | None = dataclasses.field(default=None, compare=False)
    """The language of the recordings that it is asked to transcribe."""
    decoders: Mapping[int, Decoder] = dataclasses.field(default_factory=dict, compare=False)
    """By head; a head without one is decoded greedily."""

    answer_field = "text"
    rates = ("cer", "wer")

    @staticmethod
    def learn(config: ConfigDict, corpus: Corpus) -> dict[str, Any]:
        def characters(language: str) -> str:
            texts = (u.target for u in corpus.splits["train"] if u.language == language)
            return CharacterSet.learn(texts).characters

        policies = corpus.text_policies
        return {
            "characters": {language: characters(language) for language in corpus.languages},
            "text_policies": {
                name: dataclasses.asdict(policies[name]) for name in corpus.languages
            },
        }

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        characters: Mapping[str, str],
        candidates: EdgeCandidates | None = None,
        text_policies: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Self:
        heads = tuple(
            ("head" + f"_{language}" * (len(characters) > 1), len(known) + 1)
            for language, known in characters.items()
        )
        features, augment = config.features, config.augment
        masks = SpecAugment.from_config(augment)
        return cls(
            make_recogniser(config, heads, candidates),
            FrontEnd(features.mel_bands, augment.speed_percent, masks, features.pitch),
            tuple(characters),
            tuple(map(CharacterSet, characters.values())),
            tuple(TextPolicy(**(text_policies or {}).get(name, {})) for name in characters),
        )

    @property
    def sample_rate(self) -> int:
        return SAMPLE_RATE

    @property
    def heads(self) -> tuple[Head, ...]:
        described = zip(self.network.heads, self.languages, self.characters, strict=True)
        return tuple(
            Head(name, language, ("<blank>", *known.characters))
            for (name, _), language, known in described
        )

    @property
    def samples_per_frame(self) -> int:
        return HOP_SAMPLES * self.network.time_stride

    def head_of(self, language: str | None) -> int:
        """An only head serves whatever the data's folder is called."""
        if len(self.languages) == 1:
            return 0
        if language not in self.languages:
            raise UserError(
                f"The run has the languages {', '.join(self.languages)}: "
                "choose one with --language, or language= in Python."
            )
        return self.languages.index(language)

    def fewest_samples(self, labels: Sequence[Any]) -> int:
        """CTC needs a frame for each label, and one for a blank between equal neighbours."""
        frames = len(labels) + sum(a == b for a, b in itertools.pairwise(labels))
        return (frames - 1) * self.samples_per_frame + 1

    def load_split(self, corpus: Corpus, split: str) -> LoadedSplit:
        return corpus.load(split, corpus.splits[split], SAMPLE_RATE)

    def example(self, id: int, clip: Clip, config: ConfigDict) -> Example | Problem:
        utterance, head = clip.utterance, self.head_of(clip.utterance.language)
        if not (labels := self.characters[head].encode(utterance.target)):
            return Problem(utterance, "empty transcript")
        if clip.seconds > config.data.max_seconds:
            return Problem(utterance, TOO_LONG, f"{clip.seconds:.1f} s is over data.max_seconds")
        if clip.sample_count < (fewest := self.fewest_samples(labels)):
            detail = f"too few frames: its transcript needs {fewest / SAMPLE_RATE:.2f} s of audio"
            return Problem(
                utterance, "too few frames", f"{detail}, and it has {clip.seconds:.2f} s"
            )
        return Example(id, clip, labels, fewest, head)

    def bucket_lengths(self, examples: Sequence[Example], config: ConfigDict) -> list[int]:
        sample_counts = [example.clip.sample_count for example in examples]
        buckets = config.data.buckets or worthwhile_buckets(sample_counts)
        return bucket_lengths(sample_counts, buckets, fewest_members=2 * config.train.batch_size)

    def init(self, key: jax.Array) -> Variables:
        features = jnp.zeros((1, 1, self.front_end.bands))
        return dict(self.network.init(key, features, jnp.ones(1, int)))

    def loss(
        self, variables: Variables, batch: Batch, key: jax.Array, dtype: Any = np.float32
    ) -> tuple[jax.Array, Any]:
        """(the training loss for each label, the new batch statistics)."""
        augment_keys, dropout_keys = utterance_keys(key, batch)
        features, counts = self.front_end.augmented(batch, augment_keys)
        (logits, counts), mutated = self.network.apply(
            variables, features.astype(dtype), counts, dropout_keys, mutable="batch_stats"
        )
        chosen = batch.heads[:, None] == np.arange(len(self.languages))
        logits = jnp.where(chosen[..., None, None], logits, 0).sum(1)
        total = row_losses(logits, counts, batch.labels, batch.label_counts).sum()
        return total / batch.label_counts.sum(), mutated["batch_stats"]

    def training_loss(self, corpus: Corpus, dtype: Any = np.float32) -> TaskLoss:
        return functools.partial(self.loss, dtype=dtype)

    def padded_length(self, sample_count: int) -> int:
        return _SHORTEST_SAMPLES << ((max(sample_count, 1) - 1) // _SHORTEST_SAMPLES).bit_length()

    def logits(self, variables: Variables, samples: jax.Array, sample_counts: jax.Array) -> Any:
        """Inference: (logits [batch, heads, frames, classes], frame counts)."""
        return self.network.apply(variables, *self.front_end(samples, sample_counts))

    def own_logits(self, outputs: Any, row: int, head: int) -> np.ndarray:
        """One recording's [frames, classes] from one head, without any padding.

        A tag becomes a blank, so that every decoder deletes it and no language model meets it.
        """
        logits, counts = outputs
        own = logits[row, head, : counts[row], : self.network.heads[head][1]]
        if tags := self.characters[head].tag_labels:
            own = np.array(own)
            own[:, BLANK], own[:, tags] = own[:, [BLANK, *tags]].max(1), _IMPOSSIBLE
        return own

    def transcript(self, logits: np.ndarray, head: int) -> str:
        return tidy_spacing(self.characters[head].decode(self.decoders.get(head, greedy)(logits)))

    def prediction(self, outputs: Any, row: int) -> dict[str, Any]:
        head = self.head_of(self.language)
        logits, seconds = self.own_logits(outputs, row, head), self.samples_per_frame / SAMPLE_RATE
        words = timed_words(logits, self.decoders.get(head, greedy)(logits), self.characters[head])
        return {
            "words": [
                {"word": text, "start": first * seconds, "end": (last + 1) * seconds}
                for text, first, last in words
            ]
        }

    def joined(self, parts: Sequence[tuple[float, dict[str, Any]]]) -> dict[str, Any]:
        words = [
            word | {edge: round(offset + word[edge], 3) for edge in ("start", "end")}
            for offset, prediction in parts
            for word in prediction["words"]
        ]
        return {"text": " ".join(word["word"] for word in words), "words": words}

    def _describe_text_policy(self, utterances: Sequence[Utterance]) -> str:
        languages = sorted({utterance.language for utterance in utterances})
        policies = {name: self.text_policies[self.head_of(name)] for name in languages}
        return describe_text_policies(policies, utterances)

    def _compute_scores(
        self, answers: Sequence[Answer], losses: Sequence[tuple[float, int]]
    ) -> Scores:
        """`losses` has each utterance's loss and number of labels."""
        utterances = [answer.utterance for answer in answers]
        references = [answer.said for answer in answers]
        hypotheses = [answer.predicted or "" for answer in answers]
        return {
            **compute_error_rates(references, hypotheses, get_speaker_names(utterances)),
            "loss": sum(loss for loss, _ in losses) / max(sum(labels for _, labels in losses), 1),
            "count": len(answers),
            "unreadable": sum(answer.predicted is None for answer in answers),
            "text_policy": self._describe_text_policy(utterances),
        }

    def score(self, batches: Iterable[tuple[list[Clip], Any]], missed: Sequence[Problem]) -> Scored:
        """The loss, for each label, covers the utterances with frames enough to have one."""
        answers = []
        losses: dict[str, list[tuple[float, int]]] = collections.defaultdict(list)
        for clips, (logits, counts) in batches:
            heads, targets = np.zeros(len(logits), int), []
            for row, clip in enumerate(clips):
                head = self.head_of((utterance := clip.utterance).language)
                heard = self.transcript(self.own_logits((logits, counts), row, head), head)
                answers.append(Answer(utterance, utterance.text, heard))
                heads[row], labels = head, self.characters[head].encode(utterance.target)
                targets.append(labels if self.fewest_samples(labels) <= clip.sample_count else ())
            logits = logits[np.arange(len(logits)), heads]
            padded = pad_rows(targets, logits.shape[:2], np.int32)
            found = row_losses(logits, counts, *padded).tolist()
            for clip, loss, labels in zip(clips, found, targets, strict=False):
                losses[clip.utterance.language].append((loss, len(labels)))
        answers += [Answer(problem.utterance, problem.utterance.text, None) for problem in missed]
        scores = self._compute_scores(answers, [*itertools.chain(*losses.values())])
        if len(spoken := sorted({answer.utterance.language for answer in answers})) > 1:
            scores["languages"] = {
                name: self._compute_scores(
                    [a for a in answers if a.utterance.language == name], losses[name]
                )
                for name in spoken
            }
        return Scored(scores, answers, missed)

    def logged(self, scores: Scores) -> dict[str, float]:
        by_language = {
            f"{name}/{language}": value
            for language, own in scores.get("languages", {}).items()
            for name, value in self.logged(own).items()
        }
        return super().logged(scores) | by_language

    def error(self, scores: Scores) -> float:
        """Each language counts the same, whatever the size of its split."""
        return float(
            np.mean([own["cer"] for own in scores.get("languages", {"": scores}).values()])
        )

    def describe(self, scores: Scores) -> str:
        languages = scores.get("languages", {}).items()
        lines = (f"  {language}: {describe_error_rates(own)}" for language, own in languages)
        return "\n".join([describe_error_rates(scores), *lines])

    def protocol(self, corpus: Corpus) -> dict[str, Any]:
        text = self._describe_text_policy(corpus.splits["test"])
        return {"decoding": "greedy", "text": text, "interval": INTERVAL_METHOD}
