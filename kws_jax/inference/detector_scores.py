"""Misses against false accepts per hour, at any threshold."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from kws_jax.data.background import read_noise
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.negatives import Tape
from kws_jax.data.vocabulary import SILENCE, Vocabulary
from kws_jax.data.word_stream import WordStream
from kws_jax.errors import UserError
from kws_jax.inference.detector import DetectorSettings, Track, firing, whole_track
from kws_jax.inference.windows import Scorer

_CURVE = 1 / (1 + np.exp(np.linspace(3, -9, 97)))


def peaks(scores: np.ndarray, settings: DetectorSettings) -> np.ndarray:
    """The windows that could each give an event, the highest first."""
    found = scipy.signal.find_peaks(np.pad(scores, 1), distance=settings.cooldown_windows)[0] - 1
    return found[np.argsort(-scores[found], stable=True)]


class _Words(NamedTuple):
    classes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    clip_scores: np.ndarray
    """Zero where another keyword scores higher."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """A network's scores on words in noise, and on negatives. Any threshold can be read off it."""

    settings: DetectorSettings
    snr_db: float
    words: _Words
    unreadable_keywords: int
    on_words: Track
    on_negatives: Track

    @classmethod
    def run(
        cls,
        scorer: Scorer,
        settings: DetectorSettings,
        corpus: Corpus,
        name: str,
        split: LoadedSplit,
        negatives: Tape,
        snr_db: float,
    ) -> "Trial":
        vocabulary, keywords = Vocabulary(settings.labels), settings.keywords
        clips = [clip for clip in split.clips if vocabulary.name(clip.utterance.word) != SILENCE]
        noise = read_noise(corpus.noise, name, settings.sample_rate)
        rows, unreadable = [], [problem.utterance.word for problem in split.problems]

        def pieces() -> Iterator[np.ndarray]:
            for spoken, samples in WordStream(clips, noise, snr_db, settings.window_samples):
                if spoken.as_clip is None:
                    unreadable.append(spoken.word)
                    continue
                label, score = vocabulary.index(spoken.word), 0.0
                if label in keywords:
                    found = scorer(spoken.as_clip, settings.hop_samples)[0]
                    score = found[label] * (found[label] == found[keywords].max())
                own = label if label in keywords else -1
                rows.append((own, spoken.clip_start, spoken.word_end, score))
                yield samples

        on_words = whole_track(scorer, settings, pieces())
        if not any(row[0] in keywords for row in rows):
            raise UserError(f"The {name} split of {corpus.name} has no clip of any keyword.")
        words = _Words(*np.array(rows).reshape(-1, 4).T)
        missed = sum(vocabulary.index(word) in keywords for word in unreadable)
        on_negatives = whole_track(scorer, settings, negatives.blocks())
        return cls(settings, snr_db, words, missed, on_words, on_negatives)

    @property
    def hours(self) -> float:
        """Of the negatives."""
        samples = len(self.on_negatives.scores) * self.settings.hop_samples
        return max(samples, 1) / self.settings.sample_rate / 3600

    def count_hits(self, threshold: float) -> int:
        """Returns the number of keywords that are detected at `threshold`."""
        rates = self._rates(threshold)
        return rates["keywords"] - rates["misses"]

    def _rates(self, threshold: float) -> dict[str, Any]:
        """An event belongs to the last clip that began before it."""
        settings, words = self.settings, self.words
        fired = np.array(firing(self.on_words.scores, threshold, settings.cooldown_windows), int)
        times = settings.window_ends(fired)
        owners = np.maximum(np.searchsorted(words.starts, times) - 1, 0)
        delays = times - words.ends[owners]
        is_timely = (times > words.starts[owners]) & (delays <= settings.window_samples)
        is_right = is_timely & (self.on_words.classes[fired] == words.classes[owners])
        hits, firsts = np.unique(owners[is_right], return_index=True)
        delays = delays[is_right][firsts] / settings.sample_rate
        is_keyword = words.classes >= 0
        count = int(is_keyword.sum()) + self.unreadable_keywords
        accepts = len(firing(self.on_negatives.scores, threshold, settings.cooldown_windows))
        return {
            "threshold": threshold,
            "miss_rate": 1 - len(hits) / max(count, 1),
            "false_accepts_per_hour": accepts / self.hours,
            "keywords": count,
            "misses": count - len(hits),
            "clip_miss_rate": 1 - int((words.clip_scores >= threshold).sum()) / max(count, 1),
            "repeated_events": int(is_right.sum()) - len(hits),
            "wrong_events": int((~is_right & is_keyword[owners]).sum()),
            "other_words": int((~is_keyword).sum()),
            "other_words_accepted": len(np.unique(owners[~is_keyword[owners]])),
            "delay_seconds": {
                name: float(np.quantile(delays, share)) if len(delays) else None
                for name, share in (("median", 0.5), ("95%", 0.95), ("most", 1))
            },
            "false_accepts": accepts,
            "negative_hours": self.hours,
        }

    def scores(self, threshold: float) -> dict[str, Any]:
        found, fields = self._rates(threshold), ("threshold", "miss_rate", "false_accepts_per_hour")
        accepts = found["false_accepts"]
        bounds = np.nan_to_num(scipy.stats.gamma.ppf([0.025, 0.975], [accepts, accepts + 1]))
        curve = [self._rates(float(own)) for own in _CURVE]
        return found | {
            "false_accepts_per_hour_interval": (bounds / self.hours).tolist(),
            "snr_db": self.snr_db,
            "curve": {field: [round(point[field], 5) for point in curve] for field in fields},
        }


def describe_detection(scores: dict[str, Any]) -> str:
    low, high = scores["false_accepts_per_hour_interval"]
    delay = scores["delay_seconds"]["95%"]
    return (
        "At a threshold of {threshold:.3f}, it misses {miss_rate:.1%} of {keywords} keywords in "
        "noise at {snr_db:g} dB SNR ({clip_miss_rate:.1%} as clips), and accepts "
        "{other_words_accepted} of {other_words} other words.\n{false_accepts} false accepts in "
        "{negative_hours:.3g} hours of negatives: {false_accepts_per_hour:.2g} an hour"
    ).format(**scores) + (
        f" (95% interval {low:.2g} to {high:,.1f})."
        + ("" if delay is None else f" 95% of events come within {delay:.2f} s of the word's end.")
    )
