"""How many random units of the built-in families does `golden.identify` recover from outside?

    python benchmarks/identification.py [--first 0] [--count 100]

Unit n is drawn from the seed n, and hidden behind an instruction of another unit. It counts as recovered if the result
is called exact and gives its bits on 10,000 fresh vectors that are aimed at it. It exits 1 if fewer than 95% are.
"""

import argparse
import random
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np

import emu
import golden
from emu import arithmetic
from emu.arithmetic import Family
from emu.arithmetic.loops.arrays import ArrayRunner
from emu.integers import divisors
from golden.bringup.stimulus import outputs, recipe_mix
from golden.bringup.stimulus.unit_profile import UnitProfile
from golden.bringup.units.bare_unit import bare_instruction

JUDGED, JUDGES_SEED = 10_000, 12345
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "down", "up")


def random_order(rng: random.Random, depth: int) -> str:
    """Any tree: over neighbouring terms, or now and then over shuffled ones."""
    terms = [f"p{k}" for k in range(depth)]
    if rng.random() < 0.25:
        rng.shuffle(terms)
    terms.insert(rng.choice([0, depth, rng.randint(0, depth)]), "c")
    while len(terms) > 1:
        at = rng.randrange(len(terms) - 1)
        terms[at : at + 2] = [f"({terms[at]} + {terms[at + 1]})"]
    return terms[0]


def own_parameters(rng: random.Random, family: str, depth: int, accumulator: str) -> dict[str, Any]:
    def sometimes(chance: float = 0.3) -> bool:
        return rng.random() < chance

    width, groups = rng.randint(12, 30), rng.choice(divisors(depth))
    if family in ("TruncatingSum", "WidenedSum"):
        least = emu.get_format(accumulator).min_exponent
        found = {"fraction_bits": rng.randint(10, 40), "alignment": rng.choice(["toward_zero", *ROUNDINGS])}
        found |= {"floor": least - rng.randint(0, 12)} if sometimes() else {}
        found |= {"result_bits": rng.randint(10, 22)} if sometimes(0.2) else {}
        return found | ({"run": rng.choice(divisors(depth))} if family == "WidenedSum" else {})
    if family == "GroupedSum":
        found = {"groups": groups, "interleaved": sometimes(), "fraction_bits": width, "saturate": sometimes(0.1)}
        found |= {"merge_bits": width + rng.randint(-2, 3), "c_bits": rng.randint(20, 30)}
        found |= {"sum_bits": rng.randint(26, 36), "total_bits": rng.randint(26, 36)}
        return found | ({"drops_c_past": rng.randint(22, 32)} if sometimes() else {})
    if family in ("OnesComplementSum", "FlooredSum"):
        found = {"fraction_bits": width, "c_bits": rng.randint(18, 32), "marks_invalid": sometimes()}
        return found | ({"groups": groups} if family == "FlooredSum" else {})
    if family == "RoundedNetwork":
        found = {"order": random_order(rng, depth), "fused": sometimes(0.5), "flush": sometimes(0.2)}
        return found | {"short_first_level": sometimes(0.1), "narrowing": rng.choice(["last", "last", "each"])}
    if family == "WrappingSum":
        found = {
            "fraction_bits": width,
            "sum_bits": width + rng.randint(3, 8),
            "packing": rng.choice(["single", "pair"]),
        }
        return found | {"sticky": rng.choice(["any", "same_sign", "none"])}
    return {"saturate": sometimes(0.5)} if family == "IntegerSum" else {}


def conventions(rng: random.Random, accumulator: str) -> dict[str, Any]:
    format = emu.get_format(accumulator)
    drawn = {
        "rounding": rng.choice(ROUNDINGS),
        "overflow": rng.choice(["inf", "ieee"]),
        "zero_sign": rng.choice(["positive", "underflow", "ieee"]),
        "flush_inputs": rng.random() < 0.5,
        "flush_result": rng.random() < 0.5,
        "nan": format.nan_bits | rng.getrandbits(format.bits),
    }
    return {name: value for name, value in drawn.items() if rng.random() < 0.6}


def hidden_unit(seed: int) -> tuple[emu.Instruction, Family]:
    """An instruction that says only the formats and K, and the unit behind it."""
    rng = random.Random(seed)
    floats = ["TruncatingSum", "GroupedSum", "OnesComplementSum", "FlooredSum", "RoundedNetwork", "WrappingSum"]
    family = rng.choice([*floats, *floats, "TruncatingSum", "WidenedSum", "ExactSum", "IntegerSum"])
    while True:
        k = rng.choice([4, 8, 16, 16, 32])
        depth, inputs = rng.choice(divisors(k)), rng.choice(["f16", "f16", "bf16", "bf16", "tf32", "e4m3", "e5m2"])
        accumulator = rng.choice(["f32", "f32", "f32", "f16"])
        if family == "IntegerSum":
            inputs, accumulator = "s8", "s32"
        shared = {"a": inputs, "b": inputs, "accumulator": accumulator}
        parameters = own_parameters(rng, family, depth, accumulator)
        parameters |= {} if family == "IntegerSum" else conventions(rng, accumulator)
        try:
            unit = arithmetic.FAMILIES[family](**shared, depth=depth, **parameters)
        except emu.Error:
            continue
        if family == "IntegerSum":
            cover: Family = arithmetic.IntegerSum(**shared, depth=k)
        else:
            cover = arithmetic.TruncatingSum(**shared, depth=k, fraction_bits=25)
        return bare_instruction("hidden", cover, None, None), unit


def results(unit: Family, bits: dict[str, np.ndarray]) -> np.ndarray:
    """On arrays, since compiling each unit would take longer than identifying it."""
    return ArrayRunner(*outputs.of_dots(bits)).through(unit).ravel()


def trial(seed: int) -> tuple[Family, golden.Identification, int]:
    """The hidden unit, what was found, and on how many fresh vectors they differ."""
    op, unit = hidden_unit(seed)
    found = golden.identify(
        op, lambda a, b, c: results(unit, dict(zip("abc", map(emu.to_bits, (a, b, c)), strict=True)))
    )
    fresh = recipe_mix.dot_inputs(replace(UnitProfile(op, 1, 1, op.k), suspect=unit), JUDGES_SEED, 0, JUDGED)
    return unit, found, int(np.count_nonzero(results(unit, fresh) != results(found.instruction.arithmetic, fresh)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    recovered = admitted = most = 0
    for seed in range(options.first, options.first + options.count):
        started = time.process_time()
        unit, found, wrong = trial(seed)
        recovered += found.exact and not wrong
        admitted += not found.exact
        most = max(most, found.asked)
        about = f"{seed} {type(unit).__name__} {unit.a} k={found.instruction.k}"
        print(
            f"{about}: exact {found.exact}, {found.asked} asked, {wrong} wrong, {time.process_time() - started:.1f} s"
        )
        if wrong or not found.exact:
            print(f"  hidden {unit}\n  found  {found.instruction.arithmetic}")
        sys.stdout.flush()
    claimed = options.count - recovered - admitted
    print(f"{recovered} recovered, {admitted} said not to be, {claimed} wrongly called exact; at most {most:,} asked")
    return int(recovered < 0.95 * options.count)


if __name__ == "__main__":
    sys.exit(main())
