"""A user's subclass of a family runs compiled only while the family's twin is still its twin."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from paths import assert_same_bits, plain

import emu
import golden
from emu.arithmetic import TruncatingSum
from emu.internal import is_compiled

OP = emu.instruction("sm_90", inputs="f16")
PARAMETERS = {"a": "f16", "b": "f16", "depth": 16, "fraction_bits": 23}


@dataclass(frozen=True, kw_only=True)
class WithDefaults(TruncatingSum):
    rounding: str = "nearest_even"
    notes: list = field(default_factory=list)  # which leaves it with no hash

    def area(self):
        return self.depth * self.fraction_bits


class WithConstructor(TruncatingSum):
    def __init__(self, **ignored):
        super().__init__(**PARAMETERS)


class OwnDefinition(TruncatingSum):
    def define(self, a, b, c_bits, scales, trace):
        return super().define(a, b, 0, scales, trace)


class OwnProperty(TruncatingSum):
    kept_bits = 11


class Negating:
    def add(self, terms, trace):
        return super().add(terms, trace) ^ 1 << 31


class WithMixin(Negating, TruncatingSum):
    """The override comes from another base."""


class Grandchild(OwnDefinition):
    """It inherits an override."""


class OwnInstanceMethod(TruncatingSum):
    def validate(self):
        object.__setattr__(self, "add", lambda terms, trace: 7)


@pytest.mark.parametrize(
    ("family", "compiled"),
    [
        (WithDefaults, True),
        (WithConstructor, True),
        (OwnDefinition, False),
        (OwnProperty, False),
        (WithMixin, False),
        (Grandchild, False),
        (OwnInstanceMethod, False),
    ],
)
def test_a_subclass_gives_the_bits_of_its_own_definition(family, compiled):
    op, dots = replace(OP, arithmetic=family(**PARAMETERS)), golden.generate_dots(OP, 90)
    assert is_compiled(op.arithmetic) == compiled and op.evidence.arithmetic == "custom"
    assert_same_bits(op.dot(dots.a, dots.b, dots.c), plain(op).dot(dots.a, dots.b, dots.c))
    a, b = dots.a[: op.m], dots.b[: op.n].T
    assert_same_bits(emu.gemm(op, a, b), emu.gemm(plain(op), a, b))
    given = op.a.pack(a), op.b.pack(b), op.c.pack(np.ones(op.c.shape, np.float32))
    assert_same_bits(op.execute(*given), plain(op).execute(*given))


@pytest.mark.parametrize("family", [WithDefaults, WithConstructor])
def test_a_compiled_subclass_is_saved_and_searched_as_its_family(family, tmp_path):
    op = replace(OP, arithmetic=family(**PARAMETERS))
    golden.generate_dots(op, 500).save(tmp_path / "case.npz")
    dots = golden.load(tmp_path / "case.npz")
    assert type(dots.instruction.arithmetic) is TruncatingSum
    d = replace(op, arithmetic=replace(dots.instruction.arithmetic, fraction_bits=25)).dot(dots.a, dots.b, dots.c)
    assert golden.verify(dots, d).explanations[0].changes == {"fraction_bits": 25}
    assert [cause.kind for cause in golden.check_dots(op, dots.a, dots.b, dots.c, d).causes] == ["other-target"]
