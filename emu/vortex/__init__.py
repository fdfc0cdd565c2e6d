"""The Vortex tensor core: instructions, dot-product units, micro-ops and fragment conventions.

See docs/hardware/vortex.md.
"""

from emu.vortex.sequencer import MicroOp, MicroResult, instruction_words, micro_ops, register_binding, run_micro_ops

__all__ = ["MicroOp", "MicroResult", "instruction_words", "micro_ops", "register_binding", "run_micro_ops"]
