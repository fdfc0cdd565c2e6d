"""Device code for AMD, as calls of the compiler's builtins: inline assembly would leave the wait states to us."""

from emu import Error, Instruction
from emu.errors import listing
from emu.internal import get_target
from golden.probe.kernel import ProbeKernel


def mfma_kernel(op: Instruction) -> ProbeKernel:
    # In the f8f6f4 instructions, CBSZ and BLGP choose the formats.
    settings = dict(op.modifiers) | get_target(op.target).selectors(op)
    if "neg" in settings:  # one field under two names
        settings["blgp"] = settings.pop("neg")
    cbsz, abid, blgp, opsel, opsel_hi = (settings.pop(key, 0) for key in ("cbsz", "abid", "blgp", "opsel", "opsel_hi"))
    if op.a_scale:
        # Bit 0 of OPSEL and of OPSEL_HI picks a byte of A's scale register, and bit 1 of each a byte of B's.
        a_byte, b_byte = ((opsel >> side & 1) + 2 * (opsel_hi >> side & 1) for side in (0, 1))
        return _call(op, op.aliases[0], ["a", "b", "c", cbsz, blgp, a_byte, "a_scale", b_byte, "b_scale"], settings)
    if op.opcode == "mfma_f8f6f4":  # it has no builtin: the compiler issues it for constant scales of 0
        builtin = op.name.replace("v_mfma", "__builtin_amdgcn_mfma_scale")
        return _call(op, builtin, ["a", "b", "c", cbsz, blgp, 0, 0, 0, 0], settings)
    if op.index:
        return _call(op, op.aliases[0], ["a", "b", "c", "index", cbsz, abid], settings)
    return _call(op, op.aliases[0], ["a", "b", "c", cbsz, abid, blgp], settings)


def wmma_kernel(op: Instruction) -> ProbeKernel:
    settings = dict(op.modifiers)
    arguments: list[str | int] = ["a", "b", "c"]
    if op.sparse:
        arguments.append("index.word[0]")  # a plain word, since older compilers take a short and newer an int
    if not op.a.format.is_float:  # each factor follows a flag that says whether it is signed
        a_signed, b_signed = int(op.a.format.signed), int(op.b.format.signed)
        arguments = [a_signed, "a", b_signed, "b", *arguments[2:], settings.pop("clamp", 0)]
    if op.keeps_unused:  # only the tied builtin promises that the other halves are C's
        writes_high_halves = settings.pop("opsel", 0) >> 2  # the builtin takes only bit 2 of OPSEL
        return _call(op, op.aliases[-1], [*arguments, writes_high_halves], settings)
    return _call(op, op.aliases[0], arguments, settings)


def _call(op: Instruction, builtin: str, arguments: list[str | int], left_over: dict[str, int]) -> ProbeKernel:
    if left_over:
        raise Error(
            f"The probe cannot set {listing(left_over, 'and')} on {op.name}, because {builtin} has no such argument. "
            "Probe it without, or run the vectors of `wavemu generate` in a kernel of your own."
        )
    return ProbeKernel(op, f"auto result = {builtin}({', '.join(map(str, arguments))});\ncopy(d, result);")
