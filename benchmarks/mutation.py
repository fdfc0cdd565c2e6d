"""Mutation score: how many slightly wrong units do generated dot products expose, beside Gaussian and random ones?

    python benchmarks/mutation.py [--count 2000] [--seed 0] [--target sm_90] [--list]

It compiles every mutant, which takes some minutes the first time. It exits 1 if a mutant survives that is not held
to be equivalent, or if one that is held to be equivalent is exposed.
"""

import argparse
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from equivalent_mutants import reason

import emu
import golden
from emu.catalog import TARGETS
from golden.bringup.stimulus import outputs
from golden.suspects.neighbours import mutants
from golden.suspects.rule_changes import results_of

STIMULI = ("generated", "Gaussian", "random bits")


class Outcome(NamedTuple):
    op: emu.Instruction
    mutant: str
    kind: str  # the parameter or rule
    equivalent: str | None
    exposed: tuple[bool, ...]  # by each stimulus


def float_units(targets: list[str]) -> list[emu.Instruction]:
    """One instruction for each different floating-point arithmetic."""
    found = {}
    for target in map(TARGETS.__getitem__, targets):
        for lanes in target.wave_sizes:
            for op in emu.instructions(target.name, lanes=lanes, all_formats=True):
                if op.a.format.is_float:
                    found.setdefault(op.arithmetic, op)
    return list(found.values())


def stimuli(op: emu.Instruction, count: int, seed: int) -> outputs.DotBatch:
    """The three sets, one after another."""
    rng, generated, joined = np.random.default_rng(seed), golden.generate_dots(op, count, seed).arrays, {}
    for name in [name for name in op.operands if name in generated and name != "d"]:
        format, bits = op.operands[name].format, generated[name]
        values = rng.standard_normal(bits.shape)
        gaussian = emu.to_bits(emu.cast(2.0 ** np.rint(values) if "scale" in name else values, format, saturate=True))
        joined[name] = np.concatenate([bits, gaussian, rng.integers(0, 1 << format.bits, bits.shape, bits.dtype)])
    return outputs.of_dots(joined)


def outcomes(op: emu.Instruction, count: int, seed: int) -> list[Outcome]:
    inputs, found = stimuli(op, count, seed), []
    expected = results_of(op.arithmetic, inputs)
    for mutant in mutants(op.arithmetic):
        exposed = (results_of(mutant.unit, inputs) != expected).reshape(len(STIMULI), count).any(axis=1)
        kind = next(iter(mutant.changes), mutant.behaviour)
        found.append(Outcome(op, mutant.behaviour, kind, reason(op, mutant), tuple(exposed)))
    return found


def named(outcome: Outcome) -> str:
    op, unit = outcome.op, outcome.op.arithmetic
    scales = f" with {unit.scale_format} scales" if unit.scale_format else ""
    return f"{op.target} {unit.a} x {unit.b} -> {unit.accumulator}{scales}, depth {unit.depth}: {outcome.mutant}"


def print_scores(found: list[Outcome]) -> None:
    print(f"{'family':<18}{'units':>6}{'mutants':>9}{'equivalent':>12}" + "".join(f"{name:>13}" for name in STIMULI))
    families = dict.fromkeys(type(each.op.arithmetic).__name__ for each in found)
    for family in (*families, "all"):
        own = [each for each in found if family in (type(each.op.arithmetic).__name__, "all")]
        live = [each.exposed for each in own if not each.equivalent]
        sizes = f"{len({each.op.arithmetic for each in own}):>6}{len(own):>9}{len(own) - len(live):>12}"
        print(f"{family:<18}{sizes}" + "".join(f"{score:>13.2%}" for score in np.mean(live, axis=0)))
    print("\nHeld to be equivalent:")
    for why in dict.fromkeys(each.equivalent for each in found if each.equivalent):
        kinds = Counter(each.kind for each in found if each.equivalent == why)
        print(f"  {kinds.total():>4}  {why}: {', '.join(f'{kind} ({times})' for kind, times in kinds.items())}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", action="append", choices=TARGETS, metavar="TARGET")
    parser.add_argument("--list", action="store_true", help="name every equivalent mutant")
    options = parser.parse_args()
    warnings.simplefilter("ignore", emu.AssumedWarning)
    ops = float_units(options.target or list(TARGETS))
    found = [outcome for op in ops for outcome in outcomes(op, options.count, options.seed)]
    print_scores(found)
    for each in found:
        if options.list and each.equivalent:
            print(f"equivalent: {named(each)}: {each.equivalent}")
    faults = [f"survived: {named(each)}" for each in found if not each.equivalent and not each.exposed[0]]
    faults += [f"wrongly held equivalent: {named(each)}" for each in found if each.equivalent and any(each.exposed)]
    print("", *faults, f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
