"""What the devices send each other in a step, read from the step as compiled for simulated ones.

python -m benchmarks.communication [--devices 8,64] [--jobs darts_asr:paper,cnn_kws:paper]
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from kws_jax.config_file import read_config
from kws_jax.experiments.preparation import prepare, search_mode
from kws_jax.training.accumulation import accumulated
from kws_jax.training.mesh import replicate, shard_rows
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.step import initial_state, make_step

_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)(?:-start)?\("
)
_JOBS = "darts_asr:paper,darts_asr,bcresnet_kws,cnn_kws:paper"


class Collective(NamedTuple):
    kind: str
    size: int
    """In bytes, on each device."""
    is_in_loop: bool


def collectives(compiled_text: str) -> list[Collective]:
    found, is_entry = [], False
    for line in compiled_text.splitlines():
        if line.endswith("{") and not line.startswith(" "):
            is_entry = line.startswith("ENTRY")
        if match := _COLLECTIVE.search(line):
            arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", match[1])
            size = sum(
                int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
                for bits, shape in arrays
            )
            found.append(Collective(match[2], size, not is_entry))
    return found


def measure(config: ConfigDict) -> dict[str, Any]:
    data, optimizers = prepare(config, None), make_optimizers(config, 1000)
    shapes = jax.eval_shape(lambda: initial_state(data.task.init(jax.random.key(0)), optimizers, 0))
    state = replicate(jax.tree.map(lambda own: np.zeros(own.shape, own.dtype), shapes))
    loss = data.task.training_loss(data.corpus)
    if rows := config.train.micro_batch_size:
        loss = accumulated(loss, rows)
    step = make_step(loss, optimizers, search_mode(config, data.task))
    batches = shard_rows(data.sampler.draw(0).load(data.skipped.add))
    found = collectives(step.lower(state, *batches).compile().as_text())
    return {
        "parameter_bytes": sum(own.nbytes for own in jax.tree.leaves(state.variables["params"])),
        "reduced_bytes": sum(own.size for own in found if own.kind == "all-reduce"),
        "reductions": sum(own.kind == "all-reduce" for own in found),
        "in_loops": sum(own.is_in_loop for own in found),
        "others": sorted(f"{own.kind} of {own.size}" for own in found if own.kind != "all-reduce"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="8,64")
    parser.add_argument("--jobs", default=_JOBS, help="configs, each perhaps with +SEARCH_MODE")
    parser.add_argument("--here", action="store_true", help="use this process's devices")
    arguments = parser.parse_args()
    if not arguments.here:  # The number of devices is fixed when JAX starts.
        for count in arguments.devices.split(","):
            command = [sys.executable, "-m", __spec__.name, "--here", "--jobs", arguments.jobs]
            simulated = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": count}
            subprocess.run(command, env=os.environ | simulated, check=True)
        return
    for job in arguments.jobs.split(","):
        name, _, mode = job.partition("+")
        changes = {"train.batch_size": str(4 * jax.device_count())}
        found = measure(read_config(name, changes | ({"search.mode": mode} if mode else {})))
        print(json.dumps({"job": job, "devices": jax.device_count(), **found}), flush=True)


if __name__ == "__main__":
    main()
