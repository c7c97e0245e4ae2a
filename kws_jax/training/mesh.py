"""Data parallelism: batches are split by row over all devices, and the state is on each."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from kws_jax import hosts


@functools.cache
def _mesh() -> Mesh:
    # By process, so that each one's rows lie together.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    # Explicit axes cannot type the scans in CTC and the LSTM.
    return Mesh(np.array(devices), ("batch",), (AxisType.Auto,))


def _placed(tree: Any, sharding: NamedSharding) -> Any:
    if hosts.count() == 1:
        return jax.device_put(tree, sharding)
    return jax.make_array_from_process_local_data(sharding, jax.device_get(tree))


def replicated() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec())


def replicate(tree: Any) -> Any:
    """Every process must give the same values."""
    return _placed(tree, replicated())


def _by_row() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec("batch"))


def shard_rows(tree: Any) -> Any:
    """From this process's own rows, which must divide by its number of devices."""
    return _placed(tree, _by_row())


def constrain_rows(tree: Any) -> Any:
    """`shard_rows`, inside a jitted function."""
    return jax.lax.with_sharding_constraint(tree, _by_row())
