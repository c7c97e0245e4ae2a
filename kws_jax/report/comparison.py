"""Tables that put runs side by side."""

from collections.abc import Iterator, Mapping
from typing import Any

from kws_jax.inference.language_models import stored_records
from kws_jax.report.paths import describe_corpora, shorten_path_lists, shorten_paths
from kws_jax.report.stored_run import StoredRun
from kws_jax.report.tables import Table, percent
from kws_jax.training.run_folder import as_stored

_RATES = {"cer": "CER", "wer": "WER", "accuracy": "accuracy"}


def _test_rates(scores: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"test {name} %": percent(scores[rate], scores[f"{rate}_interval"])
        for rate, name in _RATES.items()
        if rate in scores
    }


def _summary(run: StoredRun, corpus: str | None) -> dict[str, Any]:
    config, results = run.record.config, run.results
    row = {"model": config.model.name + f", adapted ({config.adapt})" * bool(config.init_from)}
    if not results:
        return row | {"steps": f"{run.metrics[-1]['step'] if run.metrics else 0}, unfinished"}
    dev = results["dev"]
    return row | {
        "data": corpus,
        "parameters": f"{results['params']:,}",
        "multiplies a second": f"{results['multiplies'] / 1e6:.1f}M",
        "steps": results["steps"],
        "minutes in steps": f"{run.training_minutes:.1f}",
        **{
            f"dev {_RATES[rate]} %": percent(dev[rate])
            for rate in ("cer", "accuracy")
            if rate in dev
        },
        **_test_rates(results["test"]),
    }


def _table(caption: str, first: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    fullest_first = sorted(rows.values(), key=len, reverse=True)
    columns = list(dict.fromkeys(column for row in fullest_first for column in row))
    cells = [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    return Table(caption, [first, *columns], cells)


def side_by_side(runs: Mapping[str, StoredRun]) -> Table:
    caption = "Scores of each run's best checkpoint on dev, with 95% intervals in brackets."
    corpora = describe_corpora({name: r.results["data"] for name, r in runs.items() if r.results})
    rows = {name: _summary(run, corpora.get(name)) for name, run in runs.items()}
    return _table(caption, "run", rows)


def differing_settings(runs: Mapping[str, StoredRun]) -> Table:
    """Among the keys that the runs have, those with several values; of one run, every key."""
    settings = {name: as_stored(run.record.config) for name, run in runs.items()}
    rows = {
        key: shorten_path_lists(
            {name: run_settings.get(key, "") for name, run_settings in settings.items()}
        )
        for key in sorted(set().union(*settings.values()))
        if len(runs) == 1
        or len(
            {str(run_settings[key]) for run_settings in settings.values() if key in run_settings}
        )
        > 1
    }
    return _table("Settings." if len(runs) == 1 else "Settings that differ.", "key", rows)


def _decodings(run: StoredRun) -> Iterator[tuple[str, Mapping[str, Any]]]:
    test = run.results["test"]
    for language, scores in test.get(
        "languages", {run.results["data"]["languages"][0]: test}
    ).items():
        yield f"{language}, greedy", scores
    for record in stored_records(run.folder):
        if record["step"] == run.results["best_step"]:
            yield "{language}, {unit} {order}-grams".format(**record), record["test"]["lm"]


def by_language(run: StoredRun) -> Table:
    rows = {name: {"utterances": s["count"], **_test_rates(s)} for name, s in _decodings(run)}
    return _table("By language and decoding.", "language", dict(sorted(rows.items())))


def tabulate_speakers(speakers: Mapping[str, Mapping[str, Any]]) -> Table:
    """Returns the table of `results["test"]["speakers"]`, sorted by name."""
    rates = [rate for rate in _RATES if any(rate in scores for scores in speakers.values())]
    names = shorten_paths(speakers)
    rows = [
        [names[speaker], scores["count"], *(percent(scores[rate]) for rate in rates)]
        for speaker, scores in sorted(speakers.items())
    ]
    header = ["speaker", "utterances", *(f"{_RATES[rate]} %" for rate in rates)]
    return Table("Test scores by speaker.", header, rows)
