import json
import shlex
import sys
from typing import NamedTuple

import pytest

import emu
from golden.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wavemu(capsys, monkeypatch):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["wavemu", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code or 0, *capsys.readouterr())

    yield run
    emu.set_threads(None)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save
