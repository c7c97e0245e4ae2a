"""An error on the first process ends every process."""

import subprocess
import sys

from processes import environment, free_port

FAIL_ON_FIRST_PROCESS = """
from kws_jax import hosts

def raise_error(error):
    raise error

hosts.join()
hosts.meet()
for function in lambda: 1 / 0, lambda: raise_error(KeyboardInterrupt()), object:
    try:
        hosts.on_lead(function)()
    except BaseException as error:
        print(type(error).__name__)
print(hosts.on_lead(lambda: "synchronized")())
hosts.on_lead(lambda: {}["missing"])()
"""


def test_unexpected_errors_in_on_lead_reach_every_process():
    cluster = {"KWS_JAX_COORDINATOR": f"127.0.0.1:{free_port()}", "KWS_JAX_PROCESSES": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", FAIL_ON_FIRST_PROCESS],
            env=environment(**cluster, KWS_JAX_PROCESS=index),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in "01"
    ]
    try:
        first, second = (process.communicate(timeout=120) for process in processes)
    finally:
        for process in processes:
            process.kill()
    # The TypeError is from a result that cannot be serialized.
    assert first[0].split() == [
        "ZeroDivisionError",
        "KeyboardInterrupt",
        "TypeError",
        "synchronized",
    ]
    assert second[0].split() == ["ReportedElsewhere"] * 3 + ["synchronized"]
    assert "KeyError: 'missing'" in first[1]
    assert "ReportedElsewhere: KeyError('missing')" in second[1]
    # A process that waits until JAX's shutdown timeout is aborted by a signal instead.
    assert [process.returncode for process in processes] == [1, 1]
