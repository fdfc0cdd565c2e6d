"""Which item of a function's body can come after which."""

from emu.machine.ptx.syntax import PtxLabel, Statement

_LEAVES = ("bra", "brx", "ret", "exit", "trap")


def verb(item: Statement | PtxLabel) -> str:
    """The first word of an opcode. A label has none."""
    return item.opcode.partition(".")[0] if isinstance(item, Statement) else ""


def successors(body: list[Statement | PtxLabel]) -> list[list[int]]:
    """By place in the body. One past the last stands for the function's end."""
    places = {item: at for at, item in enumerate(body) if isinstance(item, PtxLabel)}
    found = []
    for at, item in enumerate(body):
        if isinstance(item, PtxLabel) or verb(item) not in _LEAVES:
            found.append([at + 1])
            continue
        labels = [each for each in item.operands if isinstance(each, PtxLabel)]
        targets = [each for label in labels for each in label.targets or [label] if isinstance(each, PtxLabel)]
        found.append([places[each] for each in targets] + ([] if item.guard is None else [at + 1]))
    return found
