"""A pytest plugin that `wavemu run` names in the environment, for pytest-xdist's workers on other machines.

Workers on this machine inherit the environment. The others are sent the settings before they start, and send back
what they do over the same channel.
"""

import os
from typing import Any

import pytest

SETTINGS, LOG_FOLDER = "WAVEMU_VIRTUAL_GPU", "WAVEMU_VIRTUAL_GPU_LOGS"
IN_THE_WORKER = f"""
import os
settings, log = channel.receive()
if {SETTINGS!r} not in os.environ:
    from golden.virtual.processes import start_remote
    start_remote(settings, log.send)
"""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_newgateway(gateway: Any) -> None:
    path = os.path.join(os.environ[LOG_FOLDER], f"{os.getpid()}-{gateway.id}.jsonl")

    def append(line: str) -> None:
        with open(path, "a") as file:
            file.write(line)

    log = gateway.newchannel()
    log.setcallback(append)
    start = gateway.remote_exec(IN_THE_WORKER)
    start.send((os.environ[SETTINGS], log))
    start.waitclose()
