"""Keyword spotting: one class for each clip."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from kws_jax.data.audio import SAMPLE_RATE
from kws_jax.data.background import read_noise
from kws_jax.data.batch import Batch, Example
from kws_jax.data.clips import Clip, LoadedSplit, load_clips
from kws_jax.data.corpus import Corpus
from kws_jax.data.cropping import fitting_window_seconds, word_start
from kws_jax.data.keyword_protocol import load_keyword_split, protocol_name
from kws_jax.data.splits import hash_clip
from kws_jax.data.utterance import Problem, get_speaker_names
from kws_jax.data.vocabulary import SILENCE, Vocabulary, word_key
from kws_jax.features.keyword_front_end import KeywordFrontEnd
from kws_jax.models.architecture import EdgeCandidates
from kws_jax.models.bcresnet import BcResNet
from kws_jax.models.bilstm_classifier import BiLstmClassifier
from kws_jax.models.cnn import Cnn
from kws_jax.models.darts_kws import DartsKws
from kws_jax.models.resnet import ResNet
from kws_jax.tasks.accuracy import INTERVAL_METHOD, accuracy_scores, describe_accuracy
from kws_jax.tasks.search_space import make_architecture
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

# (a config, the number of classes, what a search has left on each edge) -> a network.
NETWORKS: dict[str, Callable[[ConfigDict, int, EdgeCandidates | None], nn.Module]] = {
    "cnn": lambda config, classes, _: Cnn(classes, config.model.dropout, config.model.head_dropout),
    "bcresnet": lambda config, classes, _: BcResNet(
        classes, config.model.tau, config.model.dropout
    ),
    "resnet": lambda config, classes, _: ResNet(
        classes, config.model.channels, config.model.dropout
    ),
    "bilstm": lambda config, classes, _: BiLstmClassifier(
        classes, config.model.lstm_layers, config.model.lstm_cells, config.model.dropout
    ),
    "darts_kws": lambda config, classes, left: DartsKws(
        classes, config.model.dropout, make_architecture(config, left), config.train.rematerialise
    ),
}
_CLIPS_TO_CHOOSE_WINDOW = 500


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits.astype(np.float64))


@dataclasses.dataclass(frozen=True)
class KeywordTask(Task):
    front_end: KeywordFrontEnd
    vocabulary: Vocabulary
    only_its_words: bool
    label_smoothing: float

    answer_field = "word"
    rates = ("accuracy",)

    @staticmethod
    def learn(config: ConfigDict, corpus: Corpus) -> dict[str, Any]:
        data, train = config.data, corpus.splits["train"]
        vocabulary = Vocabulary.learn(
            (u.word for u in train), data.words, data.vocabulary_size, bool(data.negatives)
        )
        window_seconds = data.window_seconds
        if window_seconds is None:
            keywords = set(vocabulary.keywords)
            spoken = sorted(
                (u for u in train if vocabulary.name(u.word) in keywords), key=hash_clip
            )
            clips = load_clips(spoken[:_CLIPS_TO_CHOOSE_WINDOW], recordings=corpus.recordings).clips
            audio = (own for clip in clips if not isinstance(own := clip.read(), Problem))
            window_seconds = fitting_window_seconds(audio, SAMPLE_RATE, bool(data.negatives))
        return {"words": list(vocabulary.words), "window_seconds": window_seconds}

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        words: Sequence[str],
        window_seconds: float,
        candidates: EdgeCandidates | None = None,
    ) -> Self:
        return cls(
            NETWORKS[config.model.name](config, len(words), candidates),
            KeywordFrontEnd.from_config(config, window_seconds),
            Vocabulary(tuple(words)),
            only_its_words=config.data.vocabulary_size is not None,
            label_smoothing=config.train.label_smoothing,
        )

    @property
    def sample_rate(self) -> int:
        return self.front_end.spectrogram.sample_rate

    @property
    def heads(self) -> tuple[Head, ...]:
        return (Head("head", "", tuple(map(word_key, self.vocabulary.words))),)

    @property
    def window_seconds(self) -> float:
        return self.front_end.window_samples / self.sample_rate

    def load_split(self, corpus: Corpus, split: str) -> LoadedSplit:
        return load_keyword_split(
            corpus,
            split,
            self.vocabulary,
            only_its_words=self.only_its_words,
            sample_rate=self.sample_rate,
            window_samples=self.front_end.window_samples,
        )

    def example(self, id: int, clip: Clip, config: ConfigDict) -> Example | Problem:
        label = self.vocabulary.index(clip.utterance.word)
        return Problem(clip.utterance, "no label") if label is None else Example(id, clip, (label,))

    def bucket_lengths(self, examples: Sequence[Example], config: ConfigDict) -> list[int]:
        return [self.front_end.window_samples]

    def init(self, key: jax.Array) -> Variables:
        window = np.zeros((1, self.front_end.window_samples), np.float32)
        features = jnp.zeros(jax.eval_shape(self.front_end.spectrogram, window).shape)
        return dict(self.network.init(key, features, jnp.ones(1, bool)))

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        key: jax.Array,
        noise: jax.Array,
        dtype: Any = np.float32,
    ) -> tuple[jax.Array, Any]:
        """(the smoothed cross-entropy for each clip, the new batch statistics)."""
        augment_keys, dropout_keys = utterance_keys(key, batch)
        real = batch.sample_counts > 0
        if (features := batch.samples).ndim == 2:
            is_silence = jnp.array([word == SILENCE for word in self.vocabulary.words])
            features = self.front_end.augmented(
                features, batch.sample_counts, augment_keys, noise, is_silence[batch.labels[:, 0]]
            )
        logits, mutated = self.network.apply(
            variables, features.astype(dtype), real, dropout_keys, mutable="batch_stats"
        )
        targets = jax.nn.one_hot(batch.labels[:, 0], logits.shape[1])
        targets = optax.smooth_labels(targets, self.label_smoothing)
        return optax.softmax_cross_entropy(logits, targets).mean(where=real), mutated["batch_stats"]

    def training_loss(self, corpus: Corpus, dtype: Any = np.float32) -> TaskLoss:
        used = corpus.noise if self.front_end.noise_gain or self.front_end.redraw_silence else ()
        noise = jnp.asarray(read_noise(used, "train", self.sample_rate))
        return functools.partial(self.loss, noise=noise, dtype=dtype)

    def fit(self, samples: np.ndarray) -> np.ndarray:
        window = self.front_end.window_samples
        return samples[word_start(samples, self.sample_rate, window) :][:window]

    def seconds_heard(self, clip: Clip) -> float:
        return self.window_seconds

    def padded_length(self, sample_count: int) -> int:
        return self.front_end.window_samples

    def logits(self, variables: Variables, samples: jax.Array, sample_counts: jax.Array) -> Any:
        """Inference: [batch, classes]."""
        features = self.front_end(samples, sample_counts)
        return self.network.apply(variables, features, sample_counts > 0)

    def probabilities(self, variables: Variables, windows: jax.Array) -> jax.Array:
        """[batch, classes], for rows that each fill the window."""
        features = self.front_end.spectrogram(windows)
        logits: Any = self.network.apply(variables, features, np.ones(1, bool))
        return nn.softmax(logits)

    def prediction(self, outputs: Any, row: int) -> dict[str, Any]:
        best = outputs[row].argmax()
        confidence = float(np.exp(_log_softmax(outputs[row])[best]))
        return {"word": self.vocabulary.words[best], "confidence": confidence}

    def score(self, batches: Iterable[tuple[list[Clip], Any]], missed: Sequence[Problem]) -> Scored:
        """The loss is plain cross-entropy, over the clips whose word has a class."""
        vocabulary, losses = self.vocabulary, []
        answers = []
        for clips, logits in batches:
            for clip, row in zip(clips, logits, strict=False):
                word, predicted = clip.utterance.word, vocabulary.words[row.argmax()]
                answers.append(Answer(clip.utterance, vocabulary.name(word), predicted))
                if (label := vocabulary.index(word)) is not None:
                    losses.append(-_log_softmax(row)[label])
        outside = len(answers) - len(losses)
        answers += [Answer(p.utterance, vocabulary.name(p.utterance.word), None) for p in missed]
        pairs = [(answer.said, answer.predicted) for answer in answers]
        speakers = get_speaker_names([answer.utterance for answer in answers])
        scores = {
            "loss": float(sum(losses) / max(len(losses), 1)),
            "unreadable": len(missed),
            "outside_vocabulary": outside,
            **accuracy_scores(pairs, vocabulary.words, speakers),
        }
        return Scored(scores, answers, missed)

    def error(self, scores: Scores) -> float:
        return 1 - scores["accuracy"]

    def describe(self, scores: Scores) -> str:
        return describe_accuracy(scores)

    def protocol(self, corpus: Corpus) -> dict[str, Any]:
        return {
            "name": protocol_name(corpus, self.vocabulary),
            "window_seconds": self.window_seconds,
            "interval": INTERVAL_METHOD,
        }

    def multiplies_by_layer(self, variables: Variables) -> dict[tuple[str, ...], float]:
        in_window = super().multiplies_by_layer(variables)
        return {path: count / self.window_seconds for path, count in in_window.items()}
