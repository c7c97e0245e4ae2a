"""Selects the corpus and the negatives on which a trained run is scored."""

import dataclasses
import logging
from typing import Any

from kws_jax.data.audio_index import RunAudio
from kws_jax.data.clips import LoadedSplit
from kws_jax.data.corpus import Corpus
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.layouts.pattern import PathPattern
from kws_jax.data.layouts.sidecars import count_sidecar_suffixes
from kws_jax.data.negatives import Tape, read_negatives
from kws_jax.data.source import Source
from kws_jax.data.text import format_count
from kws_jax.errors import UserError
from kws_jax.inference.detector import DetectorSettings
from kws_jax.inference.detector_scores import Trial
from kws_jax.inference.windows import Scorer

logger = logging.getLogger("kws_jax")


def redirect_source(
    run_source: Source, data: str, layout: str = "", pattern: str = "", transcript_suffix: str = ""
) -> Source:
    """Points a run's source at `data`. Without other keys, the run's own apply where they fit."""
    source = dataclasses.replace(run_source, path=data)
    is_same_path = source.resolved_path == run_source.resolved_path
    if not is_same_path:
        source = dataclasses.replace(source, tfds_splits="")
    if not (layout or pattern or transcript_suffix):
        if is_same_path:
            return source
        root = Directory(source.resolved_path)
        if source.pattern and root.path.is_dir():
            matches = map(PathPattern(source.pattern).match, root.iterate_audio_paths())
            pattern = source.pattern if any(matches) else ""
        if source.transcript_suffix and root.path.is_dir():
            suffixes = count_sidecar_suffixes(root)
            is_present = any(name.endswith(source.transcript_suffix.lower()) for name in suffixes)
            transcript_suffix = source.transcript_suffix if is_present else ""
    return dataclasses.replace(
        source, layout=layout, pattern=pattern, transcript_suffix=transcript_suffix
    )


def evaluate_detector(
    scorer: Scorer,
    settings: DetectorSettings,
    corpus: Corpus,
    split: LoadedSplit,
    negatives_setting: str,
    run_audio: RunAudio,
    snr_db: float,
) -> dict[str, Any]:
    """Scores `split` as a stream, and the negatives that neither training nor calibration used."""
    assert settings.threshold is not None
    keywords = [settings.labels[index] for index in settings.keywords]
    negatives = read_negatives(negatives_setting, keywords, settings.sample_rate)
    clips = negatives.select_clips(negatives.clips, run_audio.train | run_audio.dev)
    if not clips:
        raise UserError(
            f"The run trained or chose its threshold on all of {negatives_setting}: "
            "give negatives that are new to it."
        )
    notes = [*negatives.notes, *(f"a negative is left out: {p}" for p in negatives.problems)]
    if left_out_count := len(negatives.clips) - len(clips):
        notes.append(
            f"{format_count(left_out_count, 'segment')} of {len(negatives.clips):,} left out "
            "(the run trained or chose its threshold on the same audio)"
        )
    for note in notes:
        logger.warning("%s: %s.", negatives_setting, note)
    trial = Trial.run(scorer, settings, corpus, "test", split, Tape(clips), snr_db)
    return trial.scores(settings.threshold) | {"negatives_with_keyword": negatives.with_keyword}
