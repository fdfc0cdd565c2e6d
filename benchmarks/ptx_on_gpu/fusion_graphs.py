"""Random graphs of products and sums, which show where ptxas fuses. A name is a type, features and a seed."""

import random
import struct

from pieces import Piece, register_bits

TYPES = ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2")
FEATURES = (
    *("plain", "signs", "modifiers", "constants", "repeats", "unused", "fma", "packs", "divisions", "guards"),
    *("branches", "loops", "counted_loops", "signs+constants+fma+divisions+packs", "interruptions", "halves"),
    *("constants+branches", "constants+loops", "constants+interruptions", "parameters+branches", "parameters+signs"),
    *("divisions+constants+branches", "carried+loops", "carried+counted_loops", "carried+constants+loops"),
    *("signs+modifiers+constants+repeats", "alternatives", "constants+alternatives"),
)
CONSTANTS = (1.0, -1.0, 2.0, 0.5, 4.0, 0.0, -0.0, 3.0, 0.3, -1.7, 1.1, 0.7, 5.3)
# Some of these become code with branches.
INTERRUPTIONS = (
    *("div.u32 {0}, {0}, {1}", "rem.s32 {0}, {0}, {1}", "div.s32 {0}, {0}, 8", "rem.s32 {0}, {0}, 16"),
    *("rem.s32 {0}, {0}, 7", "sqrt.rn.f32 {0}, {1}", "shfl.sync.bfly.b32 {0}, {0}, 1, 31, -1", "bar.sync 0"),
    *(
        "membar.gl",
        "membar.cta",
        "membar.sys",
        "fence.acq_rel.gpu",
        "fence.sc.gpu",
        "fence.sc.cta",
        "fence.proxy.async",
    ),
    *(
        "redux.sync.add.u32 {0}, {0}, -1",
        "fns.b32 {0}, {0}, 3, 2",
        "ex2.approx.f32 {0}, {0}",
        "bra.uni {2}; {2}: not.b32 {0}, {0}",
    ),
)
SEEDS = 45


def names() -> list[str]:
    return [
        f"{type} {features} {seed}"
        for type in TYPES
        for features in FEATURES
        for seed in range(SEEDS * 4 if type == "f32" else SEEDS)
        if type in {"divisions": ("f32", "f64"), "halves": TYPES[2:]}.get(features, TYPES)
    ]


def bits_of(value: float, type: str) -> int:
    if type.endswith("x2"):
        return bits_of(value, type.removesuffix("x2")) * 0x10001
    bits = int.from_bytes(struct.pack({"f64": "<d", "f16": "<e"}.get(type, "<f"), value), "little")
    return bits >> 16 if type == "bf16" else bits


class _Graph:
    def __init__(self, name: str) -> None:
        self.type, features, _ = name.split()
        self.features, self.piece, self.random = features.split("+"), Piece(name), random.Random(name)
        self.move = f"mov.b{register_bits(self.type)}"
        self.products: list[str] = []
        self.sums: list[str] = []
        self.factors: list[tuple[str, str]] = []
        self.read: set[str] = set()

    def sometimes(self, feature: str, chance: float = 0.3) -> bool:
        return feature in self.features and self.random.random() < chance

    def compute(self, opcode: str, *sources: str) -> str:
        self.read.update(sources)
        return self.piece.compute(self.type, f"{opcode}.{self.type}", *sources)

    def fresh(self) -> str:
        return self.piece.load(f"ordinary_{self.type}")

    def leaf(self) -> str:
        if self.sometimes("constants", 0.35):
            return self.piece.compute(self.type, self.move, hex(bits_of(self.random.choice(CONSTANTS), self.type)))
        if self.sometimes("parameters", 0.35):
            return self.piece.compute(self.type, f"ld.param.b{register_bits(self.type)}", "[factor]")
        return self.random.choice(self.sums) if self.sums and self.random.random() < 0.25 else self.fresh()

    def term(self) -> str:
        if self.random.random() < 0.3:
            return self.leaf()
        value = self.random.choice(self.products[-3:])
        self.read.add(value)
        if self.sometimes("signs"):
            value = self.compute(self.random.choice(("neg", "neg", "abs")), value)
        if self.sometimes("signs", 0.1):
            value = self.piece.compute(self.type, self.move, value)
        return self.repacked(value) if self.sometimes("packs", 0.5) else value

    def repacked(self, value: str) -> str:
        piece, bits = self.piece, register_bits(self.type)
        if self.type.endswith("x2") or bits == 64:
            low, high = (piece.register(f"b{bits // 2}") for _ in range(2))
            piece.add(f"{self.move} {{{low}, {high}}}, {value}")
            halves = (low, high) if bits == 64 else self.random.choice(((low, high), (high, low), (low, low)))
            return piece.compute(self.type, self.move, "{{{}, {}}}".format(*halves))
        pair = piece.compute(f"b{2 * bits}", f"mov.b{2 * bits}", f"{{{value}, {self.fresh()}}}")
        low = piece.register(self.type)
        piece.add(f"mov.b{2 * bits} {{{low}, _}}, {pair}")
        return low

    def regrouped(self) -> str:
        """A pair of two scalar products, or one half of a product of pairs."""
        piece, scalar = self.piece, self.type.removesuffix("x2")
        other = scalar if scalar != self.type else f"{scalar}x2"
        made = [piece.compute(other, f"mul.{other}", *(piece.load(f"ordinary_{other}") for _ in "ab")) for _ in "ab"]
        if other == scalar:
            return piece.compute(self.type, "mov.b32", "{{{}, {}}}".format(*made))
        halves = [piece.register(scalar) for _ in "ab"]
        piece.add("mov.b32 {{{}, {}}}, {}".format(*halves, made[0]))
        self.products += halves[1:] * self.random.randrange(2)
        return halves[0]

    def interrupt(self) -> None:
        words = [self.piece.load("random") for _ in range(2)]
        self.piece.add(self.random.choice(INTERRUPTIONS).format(*words, f"next{len(self.piece.lines)}"))
        self.piece.store(words[0], "b32")

    def modifiers(self) -> str:
        allowed = ("rn", "ftz", "sat") if self.type in ("f32", "f16", "f16x2") else ("rn",)
        return "".join(f".{each}" for each in allowed if self.sometimes("modifiers", 0.4 if each == "ftz" else 0.15))

    def product(self) -> None:
        factors = self.leaf(), self.leaf()
        if self.products and self.random.random() < 0.15:
            factors = self.random.choice(self.products), factors[1]
        if self.factors and self.sometimes("repeats", 0.5):
            factors = self.random.choice(self.factors)[:: self.random.choice((1, -1))]
        self.factors.append(factors)
        if self.type in ("f32", "f64") and self.sometimes("divisions", 0.6):
            kinds = ("div.full", "div.full", "div.approx", "div.rn") if self.type == "f32" else ("div.rn",)
            if self.type == "f32" and self.random.random() < 0.2:
                kinds, factors = ("rcp.approx", "rcp.approx.ftz", "div.full.ftz"), (self.fresh(), self.fresh())
            opcode = self.random.choice(kinds)
            self.products.append(self.compute(opcode, *factors[: 1 if "rcp" in opcode else 2]))
        elif self.sometimes("halves", 0.7):
            self.products.append(self.regrouped())
        else:
            self.products.append(self.compute(f"mul{self.modifiers()}", *factors))

    def sum(self) -> None:
        if self.sometimes("fma"):
            self.sums.append(self.compute("fma.rn", self.leaf(), self.leaf(), self.term()))
            return
        self.sums.append(self.compute(self.random.choice(("add", "sub")) + self.modifiers(), self.term(), self.term()))
        if self.sometimes("unused"):
            self.read.add(self.compute(self.random.choice(("add", "min")), self.term(), self.leaf()))

    def steps(self, count: int) -> None:
        for _ in range(count):
            if self.sometimes("interruptions", 0.4):
                self.interrupt()
            self.product() if self.random.random() < 0.4 else self.sum()

    def update(self, variable: str, guard: str = "") -> None:
        opcode, other = self.random.choice((("mul", self.fresh), ("add", self.term), ("add", self.term)))
        self.piece.add(f"{guard}{opcode}.{self.type} {variable}, {variable}, {other()}")

    def region(self, label: str) -> None:
        """Code that runs on some lanes, or several times, and that changes one variable."""
        piece, start = self.piece, self.term()
        self.read.add(start)
        variable = piece.compute(self.type, self.move, start)
        products, sums = list(self.products), list(self.sums)
        if "guards" in self.features:
            self.update(variable, f"@{piece.load('pred')} ")
        elif "branches" in self.features:
            piece.add(f"@{piece.load('pred')} bra {label}")
            self.steps(self.random.randrange(3))
            self.update(variable)
            piece.add(f"{label}:")
        elif "alternatives" in self.features:
            piece.add(f"@{piece.load('pred')} bra other")
            self.update(variable)
            piece.add(f"bra.uni {label}", "other:")
            self.update(variable)
            piece.add(f"{label}:")
        else:
            turns = (
                piece.compute("b32", "shr.u32", piece.load("random"), 28)
                if "loops" in self.features
                else self.random.choice((1, 2, 3, 8, 100))
            )
            total = self.fresh()
            left = piece.compute("b32", "mov.b32", turns)
            piece.add(f"{label}:")
            self.steps(self.random.randrange(3))
            self.update(variable)
            if "carried" in self.features:
                self.products.append(variable)
                piece.add(f"add.{self.type} {total}, {total}, {self.term()}")
                if self.random.random() < 0.5:
                    piece.add(f"mul.{self.type} {variable}, {total}, {self.leaf()}")
                products.append(total)
            piece.add(f"sub.s32 {left}, {left}, 1")
            piece.add(f"@{piece.compute('pred', 'setp.gt.s32', left, 0)} bra {label}")
        self.products, self.sums = [*products, variable], sums


def graph(name: str) -> Piece:
    made = _Graph(name)
    made.product()
    made.steps(made.random.randrange(1, 5))
    if {"guards", "branches", "alternatives", "loops", "counted_loops"} & set(made.features):
        made.region("region")
    made.steps(made.random.randrange(3))
    made.sum()
    for value in (*made.products, *made.sums):
        if value not in made.read or value == made.sums[-1] or made.random.random() < 0.05:
            made.piece.store(value, made.type)
    return made.piece
