"""A unit as a C function, with its header and a DPI-C package. See docs/bring-up/c-model.md."""

import re
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

import emu
from emu import Error, Instruction
from emu.integers import ceil_div
from emu.internal import as_built_in, c_step
from golden.atomic import all_or_none, replacing
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.exports import MAX_IDENTIFIER, comment_text
from golden.bringup.cases.generation import require_instruction
from golden.bringup.stimulus.unit_profile import products_per_scale
from golden.bringup.units.bare_unit import BARE_TARGET

HEADER = Template("""\
$about
#ifndef WAVEMU_${name}_MODEL_H
#define WAVEMU_${name}_MODEL_H

#ifndef WAVEMU_WORD
#define WAVEMU_WORD
typedef unsigned long long word; /* DPI's longint unsigned */
#endif

$constants

#ifdef __cplusplus
extern "C" {
#endif

$functions

#ifdef __cplusplus
}
#endif

#endif
""")

PACKAGE = Template("""\
$about
package ${name}_model_pkg;
  /* verilator lint_off UNUSED */
$constants
  /* verilator lint_on UNUSED */

$functions
endpackage
""")

UNSCALED = Template("""\
$signature {
  static const word ones[] = {$ones};
  return ${name}_dot_scaled(a, b, c, ones, ones);
}""")


def write_model(op: Instruction, folder: PathLike, *, name: str | None = None) -> list[Path]:
    """Write NAME_model.c, NAME_model.h and NAME_model_pkg.sv for the instruction's unit, and return their paths."""
    require_instruction(op)
    model = _ModelText(op, _c_name(name or (op.name if op.target == BARE_TARGET else op.target)))
    texts = {".c": model.source(), ".h": model.header(), "_pkg.sv": model.package()}
    op.warn_if_assumed(op.evidence.arithmetic)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise Error(f"The folder {folder} cannot be made: {problem.strerror}. Name a folder, new or not.") from None
    files = {Path(folder) / f"{model.name}_model{ending}": text for ending, text in texts.items()}
    with all_or_none():
        for path, text in files.items():
            with replacing(path) as draft:
                draft.write_bytes(text.encode())
    return list(files)


def _c_name(name: str) -> str:
    """In the user's own letter case. Every use adds a suffix, so it cannot be a keyword."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", name)[:MAX_IDENTIFIER].strip("_")
    return word if word[:1].isalpha() else f"unit_{word}".strip("_")


class _ModelText:
    def __init__(self, op: Instruction, name: str) -> None:
        unit = as_built_in(op.arithmetic)
        if unit is None:
            raise Error(
                f"{type(op.arithmetic).__name__} is written in Python, so it has no C model. "
                "Describe the unit by a family's parameters, or use generated vectors."
            )
        if op.is_modified:
            raise Error(f"The modifiers of {op.name} act on registers, which the C model does not see. Leave them out.")
        self.op, self.unit, self.name = op, unit, name
        self.per_scale = products_per_scale(op) if op.scale_block else None
        self.constants = {
            "DEPTH": unit.depth,
            "A_BITS": unit.a.bits,
            "B_BITS": unit.b.bits,
            "C_BITS": unit.accumulator.bits,
        }
        if self.per_scale:
            self.constants["SCALES"] = ceil_div(unit.depth, self.per_scale)
        self.dot = f"word {name}_dot(const word *a, const word *b, word c)"
        self.dot_scaled = (
            f"word {name}_dot_scaled(const word *a, const word *b, word c, const word *a_scale, const word *b_scale)"
        )

    def _about(self) -> str:
        op, unit, evidence = self.op, self.unit, self.op.evidence.arithmetic
        lines = [
            f"Written by wavemu {emu.__version__}: one step of the dot-product unit of {op.target} {op.name}.",
            f"a is {unit.a} and b is {unit.b}. c and the result are {unit.accumulator}. Each word holds bits.",
            f"Evidence: {evidence}, {evidence.source}.",
        ]
        if evidence.unknown:
            lines.append(f"It leaves open, so do not compare: {', '.join(sorted(evidence.unknown))}.")
        return "\n".join(f"// {comment_text(line)}" for line in lines)

    def source(self) -> str:
        parts = [f'{self._about()}\n#include "{self.name}_model.h"']
        if self.unit.scale_format:
            one = int(emu.to_bits(emu.cast(np.ones(1), self.unit.scale_format))[0])
            ones = ", ".join([hex(one)] * self.constants["SCALES"])
            parts.append(c_step(self.unit, self.dot_scaled, self.per_scale))
            parts.append(UNSCALED.substitute(signature=self.dot, name=self.name, ones=ones))
        else:
            parts.append(c_step(self.unit, self.dot, None))
        return "\n\n".join(parts) + "\n"

    def _prefixed_constants(self) -> dict[str, Any]:
        """Under the name as it was given, and in capitals."""
        prefixes = (self.name, self.name.upper())
        return {f"{prefix}_{key}": value for prefix in prefixes for key, value in self.constants.items()}

    def header(self) -> str:
        name = self.name
        functions = [f"/* c plus {name}_DEPTH products. For more, pass the result as the next c. */\n{self.dot};"]
        if self.per_scale:
            functions.append(
                f"/* The same with {name}_SCALES {self.unit.scale_format} scales on each side, in place of ones. */\n"
                f"{self.dot_scaled};"
            )
        constants = [f"#define {key} {value}" for key, value in self._prefixed_constants().items()]
        return HEADER.substitute(
            about=self._about(), name=name, constants="\n".join(constants), functions="\n\n".join(functions)
        )

    def package(self) -> str:
        name = self.name
        signatures = {"dot": [f"a[{name}_DEPTH]", f"b[{name}_DEPTH]", "c"]}
        if self.per_scale:
            signatures["dot_scaled"] = [*signatures["dot"], f"a_scale[{name}_SCALES]", f"b_scale[{name}_SCALES]"]
        functions = []
        for function, parameters in signatures.items():
            inputs = ",\n".join(f"      input longint unsigned {parameter}" for parameter in parameters)
            functions.append(f'  import "DPI-C" pure function longint unsigned {name}_{function}(\n{inputs}\n  );')
        constants = [f"  localparam int {key} = {value};" for key, value in self._prefixed_constants().items()]
        return PACKAGE.substitute(
            about=self._about(), name=name, constants="\n".join(constants), functions="\n".join(functions)
        )
