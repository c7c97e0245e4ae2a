"""Tables that say whether a search can be trusted."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kws_jax.report.stored_run import StoredRun, error_percent
from kws_jax.report.tables import Table, percent

Spread = dict[str, float | None]


def searches(runs: Mapping[str, StoredRun]) -> Table:
    def row(run: StoredRun) -> list[str]:
        results = run.results
        derived = results["test"] if "mixed" in results else results.get("derived")
        return [
            f"{error_percent(results.get('mixed', results['test'])):.1f}",
            f"{error_percent(derived):.1f}" + ", untrained" * ("derived" in results)
            if derived
            else "",
            percent(results["alpha_moved"]),
            percent(results["parameter_free_share"]),
            f"{(run.search or run).training_minutes:.1f}",
        ]

    header = "mixed", "derived", "alpha moved", "parameter-free edges", "minutes in search steps"
    caption = "Test error of the mixed and the derived network, and what the search did, in %."
    return Table(caption, ["run", *header], [[name, *row(run)] for name, run in runs.items()])


def _spread(values: Sequence[float]) -> Spread:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "deviation": deviation}


def errors(runs: Sequence[StoredRun]) -> dict[str, Spread]:
    """The mean and the standard deviation of the error on dev and on test, as fractions."""
    return {
        split: _spread([error_percent(run.results[split]) / 100 for run in runs])
        for split in ("dev", "test")
    }


def agreement(runs: Sequence[StoredRun]) -> float | None:
    """The share of edges that two runs have in common, with the same operation, on average."""
    chosen = [{(e, *own) for e, own in run.record.learned["candidates"].items()} for run in runs]
    shares = [len(a & b) / len(a) for a, b in itertools.combinations(chosen, 2)]
    return statistics.fmean(shares) if shares else None


def controls(groups: Mapping[str, Sequence[StoredRun]]) -> Table:
    def shown(spread: Any) -> str:
        deviation = "" if spread["deviation"] is None else f" ± {100 * spread['deviation']:.2f}"
        return f"{100 * spread['mean']:.2f}{deviation}"

    def row(runs: Sequence[StoredRun]) -> list[object]:
        multiplies = statistics.fmean(run.results["multiplies"] for run in runs)
        shared = agreement(runs) if runs[0].results["protocol"]["network"] == "fixed" else None
        return [
            len(runs),
            f"{multiplies / 1e6:.2f}M",
            *map(shown, errors(runs).values()),
            "" if shared is None else percent(shared),
        ]

    synthetic = " on synthetic speech" * next(iter(groups.values()))[0].results["data"]["synthetic"]
    return Table(
        f"Errors in %{synthetic}, as mean ± standard deviation over runs. Derived and random "
        "networks have the same budget and training.",
        ["networks", "runs", "multiplies", "dev error", "test error", "edges in common, %"],
        [[name, *row(runs)] for name, runs in groups.items()],
    )
