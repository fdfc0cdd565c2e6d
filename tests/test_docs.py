"""Every example in the README and docs/ runs, and the generated page is current."""

import os
import re
import shlex

import pytest
from commands import wavemu
from recordings import ROOT

import emu
from golden.cli.commands.list import summary

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_commands(text):
    """Lines shown under a command must appear in what it prints. `...` stands for anything."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text.replace("\\\n", " "), re.MULTILINE):
        program, *words = shlex.split(command, comments=True)
        assert program == "wavemu", command
        ran = wavemu(*words)
        assert ran.status == int(command.partition("# exits ")[2] or 0), (command, ran)
        printed = " ".join((ran.err + ran.out).split())
        for piece in (" ".join(piece.split()) for line in shown.splitlines() for piece in line.split("...")):
            assert piece in printed, f"{command} printed\n{ran.err}{ran.out}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    for library in re.findall(r"^import (torch|triton)\b", page.read_text(), re.MULTILINE):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for number, (language, text) in enumerate(blocks(page)):
        if language == "console":
            run_commands(text)
            continue
        source = tmp_path / f"{page.stem}_{number}.py"  # a real file, since fault reports quote source lines
        source.write_text(text)
        exec(compile(text, source, "exec"), namespace)
    emu.set_threads(None)


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(
            r"\]\((?!http)([^)#]+)[^)]*\)", re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        ):
            assert (page.parent / link).exists(), (page.name, link)
    assert set(PAGES[1:]) <= {ROOT / link for link in re.findall(r"\((docs/.*?)\)", PAGES[0].read_text())}


def table_of_targets():
    lines = [
        "| Target | Hardware | Lanes | Inputs | Instructions, by evidence for their arithmetic | Lane maps |",
        "|---" * 6 + "|",
    ]
    for name in emu.targets():
        about = summary(name)
        maps = sorted({op.evidence.layout for op in emu.instructions(name)}, reverse=True)
        counts = [f"{count} {grade}" for grade, count in about["evidence"].items()]
        cells = [[f"`{name}`"], [about["description"]], about["lanes"], about["inputs"], counts, maps]
        lines.append("| " + " | ".join(", ".join(map(str, cell)) for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def test_the_table_of_targets_is_the_catalogue():
    """Run this with WAVEMU_NEW_DIGESTS=1 to write it anew."""
    page = ROOT / "docs/hardware/targets.md"
    current = re.sub(r"^\| Target \|.*\n(\|.*\n)*", table_of_targets(), page.read_text(), count=1, flags=re.MULTILINE)
    if os.environ.get("WAVEMU_NEW_DIGESTS"):
        page.write_text(current)
    assert table_of_targets() in page.read_text()
