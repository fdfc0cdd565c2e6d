"""Running the command in this process, as its entry point does."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import emu
from golden.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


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
        finally:
            emu.set_threads(None)
    raise AssertionError("the command did not exit")
