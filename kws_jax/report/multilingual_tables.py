"""The DARTS-ASR paper's three tables."""

from collections.abc import Mapping, Sequence

from kws_jax.report.stored_run import StoredRun
from kws_jax.report.tables import Table, percent
from kws_jax.tasks.error_rates import compute_mean_rate

Seeds = Sequence[StoredRun]
LABELS = {
    "vgg-small": "VGG-Small",
    "vgg-large": "VGG-Large",
    "darts": "DARTS-ASR",
    "conv3x3": "only conv 3x3",
    "vgg-small-weights": "VGG-Small, adapted",
    "vgg-large-weights": "VGG-Large, adapted",
    "darts-weights": "DARTS-ASR, weights",
    "darts-arch": "DARTS-ASR, arch",
    "darts-pruned": "DARTS-ASR, pruned",
}
# Chen et al. 2020, on IARPA BABEL: CER in %, in the order of LABELS.
_PUBLISHED = {
    "vietnamese": (46.0, 48.3, 40.9, 45.7, 45.3, 43.2, 40.9, 40.9, 41.1),
    "swahili": (39.6, 38.3, 35.9, 36.8, 36.3, 36.1, 33.2, 32.3, 35.3),
    "tamil": (57.9, 60.1, 48.0, 51.6, 55.7, 55.0, 46.4, 45.9, 47.5),
    "kurmanji": (57.2, 56.8, 55.5, 56.5, 54.5, 55.1, 53.6, 53.5, 53.2),
}
_TABLES = (
    ("Each language on its own", ("vgg-small", "vgg-large", "darts", "conv3x3")),
    ("Ways to adapt after pretraining on {}", ("darts-weights", "darts-arch", "darts-pruned")),
    ("Modules after pretraining on {}", ("vgg-small-weights", "vgg-large-weights", "darts-arch")),
)


def _cell(seeds: Seeds) -> str:
    pairs = [[(row["said"], row["predicted"] or "") for row in run.predictions] for run in seeds]
    speakers = [row.get("speaker") for row in seeds[0].predictions]
    # With a single speaker, the systems are compared on that speaker's utterances.
    return percent(*compute_mean_rate(pairs, speakers if len(set(speakers)) > 1 else ()))


def paper_tables(runs: Mapping[str, Mapping[str, Seeds]], sources: Sequence[str]) -> list[Table]:
    """`runs` is by target language, then by the keys of LABELS."""
    seeds = next(iter(runs.values()))["darts"]
    synthetic = " on synthetic speech" * seeds[0].results["data"]["synthetic"]
    method = (
        f"the mean of {len(seeds)} seeds, with a 95% bootstrap interval over seeds, utterances"
        if len(seeds) > 1
        else "one seed, with a 95% bootstrap interval over utterances"
    ) + " and, where there are several, speakers"
    tables = []
    for number, (title, systems) in enumerate(_TABLES, 1):
        rows: list[list[object]] = []
        for language, own in runs.items():
            rows.append([language, *(_cell(own[system]) for system in systems)])
            if published := dict(zip(LABELS, _PUBLISHED.get(language, ()), strict=False)):
                rows.append([f"{language}, published", *(published[system] for system in systems)])
        caption = (
            f"Table {number}. {title.format(', '.join(sources))}. "
            f"Test CER in %{synthetic}, decoded greedily: {method}."
        )
        tables.append(Table(caption, ["language", *(LABELS[system] for system in systems)], rows))
    return tables
