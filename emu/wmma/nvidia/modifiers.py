"""The selectors among an instruction's operands: which lanes supply the metadata, and which bytes the scales."""

from collections.abc import Sequence
from dataclasses import replace

from emu.isa import Instruction
from emu.target import require_settings
from emu.wmma.nvidia import maps, metadata

NAMES = ("selector", "byte_id_a", "thread_id_a", "byte_id_b", "thread_id_b")


def legal_settings(op: Instruction) -> dict[str, Sequence[int]]:
    legal: dict[str, Sequence[int]] = {}
    if op.index:
        legal["selector"] = range(4 // metadata.suppliers(op.a.width, op.stored_k))
    if op.a_scale and op.a_scale.layout:
        first_bytes = range(0, 4, op.a_scale.shape[1])
        legal |= {"byte_id_a": first_bytes, "thread_id_a": range(2), "byte_id_b": first_bytes, "thread_id_b": range(4)}
    return legal


def modify(op: Instruction, settings: dict[str, int]) -> Instruction:
    require_settings(op, settings, legal_settings(op))
    selector, byte_a, thread_a, byte_b, thread_b = (settings.get(name, 0) for name in NAMES)
    evidence = op.evidence.layout
    if op.index:
        op = replace(op, index=metadata.index_operand(op.a.width, op.m, op.stored_k, selector, evidence))
    if op.a_scale and op.b_scale:
        count = op.a_scale.shape[1]
        op = replace(
            op,
            a_scale=replace(op.a_scale, layout=maps.a_scale_map(count, byte_a, thread_a, evidence)),
            b_scale=replace(op.b_scale, layout=maps.b_scale_map(count, byte_b, thread_b, evidence)),
        )
    return op
