"""One step of a unit's twin, as C source."""

from emu.arithmetic.family import Family
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.compiled.c import soft_float
from emu.compiled.c.emitter import CEmitter
from emu.compiled.vector import Kind, Vector
from emu.formats import F64, Format


def c_step(unit: Family, signature: str, products_per_scale: int | None) -> str:
    """The C function with this signature, after all that it needs but the type `word`.

    Its parameters are to be the arrays `a` and `b`, `c`, and for a scaled unit the arrays `a_scale` and `b_scale`.
    """
    emitter = CEmitter()
    real: Kind = "f64" if unit.accumulator == F64 else "f32"

    def load(side: str, plane: str, k: int) -> Vector:
        if plane == "scale":
            assert products_per_scale and unit.scale_format
            return _bits(emitter, f"{side}_scale[{k // products_per_scale}]", unit.scale_format).to("i16")
        value = emitter.expression(real, f"{side}_value({{0}})", emitter.expression("i64", f"{side}[{k}]"))
        return value if plane == "value" else emitter.expression("i16", f"{side}_exponent({{0}})", value)

    d = unit.vector_step(Step(load, _bits(emitter, "c", unit.accumulator), unit.depth, ordinary=False))
    step = emitter.function(signature, d & ((1 << unit.accumulator.bits) - 1))
    decoders = [*_decoders("a", unit.readings[0]), *_decoders("b", unit.readings[1])]
    return soft_float.with_needed([*soft_float.routines(), *decoders], step)


def _bits(emitter: CEmitter, name: str, format: Format) -> Vector:
    """Whatever lies above the format's bits in the caller's word is ignored."""
    word = emitter.expression("i64", name)
    return word if format == F64 else (word & ((1 << format.bits) - 1)).to("i32")


def _decoders(side: str, reading: Reading) -> list[str]:
    emitter = CEmitter()
    value = reading.value(_bits(emitter, "bits", reading.format))
    functions = [emitter.function(f"static word {side}_value(word bits)", value)]
    if reading.format != F64:
        exponent = reading.exponent(emitter.expression("f32", "value")).to("i16")
        functions.append(emitter.function(f"static word {side}_exponent(word value)", exponent))
    return functions
