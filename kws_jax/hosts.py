"""Several processes that run one job. Each runs the same code, and only the first writes.

Every function here that talks to the others must be called by all of them, in the same order.
With one process, none imports JAX or touches the network.
"""

import contextvars
import functools
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kws_jax.errors import UserError

_SECONDS_TO_LEAVE = 20  # How long a process that has failed alone waits for the others.
_is_alone = contextvars.ContextVar("is_alone", default=False)


class ReportedElsewhere(UserError):
    """The first process's error, which it prints itself."""


def _is_joined() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def count() -> int:
    return sys.modules["jax"].process_count() if _is_joined() else 1


def index() -> int:
    return sys.modules["jax"].process_index() if _is_joined() else 0


def is_lead() -> bool:
    return index() == 0


def _stated_place(coordinator: str) -> dict[str, Any]:
    processes, own = (os.environ.get(f"KWS_JAX_{name}", "") for name in ("PROCESSES", "PROCESS"))
    host, _, port = coordinator.rpartition(":")
    numbers = processes, own, port
    if not (host and all(map(str.isdecimal, numbers)) and int(own) < int(processes)):
        raise UserError(
            "A cluster needs KWS_JAX_COORDINATOR=HOST:PORT, KWS_JAX_PROCESSES=N, "
            "and KWS_JAX_PROCESS from 0 to N - 1."
        )
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if host in ("127.0.0.1", "localhost") else None,
        "num_processes": int(processes),
        "process_id": int(own),
        "cluster_detection_method": "deactivate",
    }


def join() -> None:
    """Joins the cluster that the environment names, if it names one. JAX must not have started."""
    if not (coordinator := os.environ.get("KWS_JAX_COORDINATOR")) or _is_joined():
        return
    import jax

    # JAX's own look-up may ask a cloud's metadata server, so it runs only on request.
    place = {} if coordinator == "auto" else _stated_place(coordinator)
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    try:
        jax.distributed.initialize(**place, shutdown_timeout_seconds=_SECONDS_TO_LEAVE)
    except (ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not join the cluster at {coordinator}: {cause}") from error


def meet() -> None:
    """Waits for the others, and then leaves the talking to the first."""
    if count() == 1:
        return
    results = os.dup(1)
    os.dup2(2, 1)  # The CPUs' transport announces itself on the stream that --json needs.
    try:
        devices = gather(sys.modules["jax"].local_device_count())
    finally:
        os.dup2(results, 1)
        os.close(results)
    if len(set(devices)) > 1:
        raise UserError(f"Every process needs as many devices as the others, not {devices}.")
    if not is_lead():
        logging.getLogger("kws_jax").setLevel(logging.ERROR)


def _padded(message: bytes, length: int) -> np.ndarray:
    """To a power of two, since each length is compiled."""
    return np.frombuffer(message.ljust(1 << max(length - 1, 255).bit_length()), np.uint8)


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which passes through JSON if there are several."""
    if count() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    message = json.dumps(value).encode()
    longest = int(process_allgather(np.int32(len(message))).max())
    return [json.loads(own.tobytes()) for own in process_allgather(_padded(message, longest))]


def _broadcast(message: bytes = b"") -> bytes:
    """Returns the first process's `message`."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    length = int(broadcast_one_to_all(np.int32(len(message))))
    return broadcast_one_to_all(_padded(message, length).view(np.uint32)).tobytes()[:length]


def on_lead[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Runs on the first process alone, while the others wait. All get its result or its error.

    The result may hold dictionaries and lists of arrays, numbers and text.
    """

    @functools.wraps(function)
    def shared(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if count() == 1 or _is_alone.get():
            return function(*args, **kwargs)
        from flax.serialization import msgpack_restore, msgpack_serialize

        gather(None)  # Nothing may change while another is still reading.
        if not is_lead():
            outcome = msgpack_restore(_broadcast())
            if "error" in outcome:
                raise ReportedElsewhere(outcome["error"])
            return outcome["result"]
        token = _is_alone.set(True)
        try:
            result = function(*args, **kwargs)
            message = msgpack_serialize({"result": result})
        except BaseException as error:  # Whatever it is, the others are blocked in `_broadcast`.
            _broadcast(msgpack_serialize({"error": ascii(error)}))
            raise
        finally:
            _is_alone.reset(token)
        _broadcast(message)
        return result

    return shared


def own_rows(rows: int) -> slice:
    """This process's part of a batch."""
    return slice(rows * index() // count(), rows * (index() + 1) // count())
