"""Reaching a Dask cluster from the command line."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated

import typer

from emu import Error

CONNECT_SECONDS = 10
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="ADDRESS", help="Share the work on the Dask scheduler at ADDRESS, such as tcp://host:8786."
    ),
]


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("--cluster needs Dask. Install wavemu's `cluster` extra.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as problem:
        raise Error(
            f"No Dask scheduler answers at {address!r}: {problem}. Give the address that `dask scheduler` prints."
        ) from None
    with client:
        # Not pure: Dask would otherwise hash every job's arrays to name it.
        yield client.get_executor(pure=False)
