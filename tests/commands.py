"""Running the command in this process, as its entry point does."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from golden.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def wavemu(*words):
    with (
        mock.patch("sys.argv", ["wavemu", *map(str, words)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        try:
            main()
        except SystemExit as ended:
            return Ran(ended.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")
