#!/usr/bin/env python3
"""Runs one kws-jax job as several processes on this machine, with one GPU each if it has GPUs.

python launch/local.py --processes 2 [--dry-run] -- train --config=darts_asr --workdir=runs/two
"""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

_SECONDS_TO_FOLLOW = 30  # For the others to end, once one has.


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _supervise(children: list[subprocess.Popen[bytes]]) -> int:
    """The exit status of the first to fail."""

    def ask_to_stop(*_: object) -> None:
        for child in children:
            child.terminate()

    signal.signal(signal.SIGINT, ask_to_stop)
    signal.signal(signal.SIGTERM, ask_to_stop)
    status, deadline = 0, float("inf")
    while True:
        statuses = [child.poll() for child in children]
        if not status and (status := next(filter(None, statuses), 0)):
            deadline = time.monotonic() + _SECONDS_TO_FOLLOW
        if None not in statuses:
            return status if status >= 0 else 128 - status
        for child in children if time.monotonic() > deadline else ():
            child.kill()
        time.sleep(0.1)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=2, choices=range(1, 65), metavar="N")
    parser.add_argument("--dry-run", action="store_true", help="print the commands")
    parser.add_argument("job", nargs="+", help="after --, the arguments of kws-jax")
    arguments = parser.parse_args()
    command, port = [sys.executable, "-m", "kws_jax", *arguments.job], _free_port()
    places = [
        {
            "KWS_JAX_COORDINATOR": f"127.0.0.1:{port}",
            "KWS_JAX_PROCESSES": str(arguments.processes),
            "KWS_JAX_PROCESS": str(index),
            "JAX_LOCAL_DEVICE_IDS": str(index),
        }
        for index in range(arguments.processes)
    ]
    if not arguments.dry_run:
        return _supervise([subprocess.Popen(command, env=os.environ | own) for own in places])
    for own in places:
        print(shlex.join(["env", *map("=".join, own.items()), *command]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
