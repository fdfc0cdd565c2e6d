import linecache
import threading

import pytest

from emu import workgroup


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("wave ")]


@pytest.fixture
def faults_of():
    """Calls a function that launches a kernel, in both orders, and gives the faults, which must be the same."""

    def find(launching, *given, **options):
        found = []
        for order in ("forward", "reverse"):
            try:
                launching(*given, order=order, **options)
                found.append(())
            except workgroup.KernelError as error:
                found.append(error.faults)
        assert found[0] == found[1]
        return found[0]

    return find


@pytest.fixture
def source_of():
    """The text of the line that an event names."""
    return lambda event: linecache.getline(*event.lines[0][:2]).strip()
