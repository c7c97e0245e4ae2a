"""python -m benchmarks.watched_run RUN STEPS ARGUMENT...

Starts `kws-jax train ARGUMENT...`, leaves it after STEPS steps, and prints what they took as JSON.
"""

import json
import os
import resource
import sys
import threading
import time
from pathlib import Path


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    """Of spans that nest and overlap."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def main() -> None:
    started, run, steps = time.time(), Path(sys.argv[1]), int(sys.argv[2])

    import jax  # After the clock has started.

    from kws_jax import cli
    from kws_jax.storage import read_rows

    compiling: list[tuple[float, float]] = []

    def listen(event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):  # Tracing, lowering and XLA.
            compiling.append((start, end))

    def rows_up_to(step: int, pause: float) -> list[dict[str, float]]:
        while not (rows := read_rows(run / "metrics.jsonl")) or rows[-1]["step"] < step:
            time.sleep(pause)
        return [row for row in rows if "step_seconds" in row]

    def watch() -> None:
        rows_up_to(1, 0.05)
        first_step, compiled = time.time() - started, _covered_seconds(compiling)
        rows = rows_up_to(steps, 1)[1:]
        step, waiting = (
            sum(row[key] for row in rows) / len(rows)
            for key in ("step_seconds", "input_wait_seconds")
        )
        found = {
            "first_step_seconds": first_step - compiled,
            "compile_seconds": compiled,
            "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
            "step_ms": 1000 * step,
            "waiting_percent": 100 * waiting / step,
        }
        print(json.dumps(found), flush=True)
        os._exit(0)

    jax.monitoring.register_event_time_span_listener(listen)
    threading.Thread(target=watch, daemon=True).start()
    sys.exit(cli.main(["train", f"--workdir={run}", *sys.argv[3:]]) or "The run ended too soon.")


if __name__ == "__main__":
    main()
