"""Does every unit's C model give the bits of `op.dot`, however it is built?

    python benchmarks/c_models.py [--count 100000] [--family TruncatingSum] [--clang PATH]

Each distinct arithmetic is built by gcc and clang, at -O0 and at -O2 -march=native. It exits 1 if any result differs.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import emu
import golden
from emu.catalog import TARGETS

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
LEVELS = (["-O0"], ["-O2", "-march=native"])
DRIVER = """
#include <stdio.h>
#include "unit_model.h"
#ifdef unit_SCALES
#define SCALES unit_SCALES
#define DOT(a, b, c) unit_dot_scaled(a, b, *(c), (c) + 1, (c) + 1 + SCALES)
#else
#define SCALES 0
#define DOT(a, b, c) unit_dot(a, b, *(c))
#endif
int main(void) {
  word row[2 * unit_DEPTH + 1 + 2 * SCALES];
  while (fread(row, sizeof row, 1, stdin)) {
    const word d = DOT(row, row + unit_DEPTH, row + 2 * unit_DEPTH);
    fwrite(&d, sizeof d, 1, stdout);
  }
  return 0;
}
"""


def distinct_units() -> list[emu.Instruction]:
    found = {}
    for name, target in TARGETS.items():
        for lanes in target.wave_sizes:
            for op in emu.instructions(name, lanes=lanes, all_formats=True):
                found.setdefault(op.arithmetic, op)
    return list(found.values())


def mismatches(op: emu.Instruction, dots: golden.Dots, expected: np.ndarray, builds: list[list[str]]) -> list[int]:
    """For each compiler's command line, how many of the C model's results are not the expected bits."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        golden.write_model(op, folder, name="unit")
        (folder / "driver.c").write_text(DRIVER)
        columns = [dots.arrays[x] for x in ("a", "b", "c", "a_scale", "b_scale") if x in dots.arrays]
        np.column_stack(columns).astype(np.uint64).tofile(folder / "rows")
        counts = []
        for build in builds:
            subprocess.run([*build, "driver.c", "unit_model.c", "-o", "driver"], cwd=folder, check=True)
            with open(folder / "rows", "rb") as rows:
                ran = subprocess.run([folder / "driver"], stdin=rows, capture_output=True, check=True)
            counts.append(int(np.count_nonzero(np.frombuffer(ran.stdout, np.uint64) != expected)))
        return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--family", action="append")
    parser.add_argument("--clang", default="clang")
    options = parser.parse_args()
    warnings.simplefilter("ignore", emu.AssumedWarning)
    builds = [[compiler, *STRICT, *level] for compiler in ("gcc", options.clang) for level in LEVELS]
    ops = [op for op in distinct_units() if not options.family or type(op.arithmetic).__name__ in options.family]
    wrong = 0
    for op in ops:
        dots = golden.generate_dots(op, options.count)
        expected = emu.to_bits(op.dot(dots.a, dots.b, dots.c, a_scale=dots.a_scale, b_scale=dots.b_scale))
        counts = mismatches(op, dots, expected, builds)
        wrong += any(counts)
        print(counts, type(op.arithmetic).__name__, op, flush=True)
    print(f"{len(ops) - wrong} of {len(ops)} units are exact on {options.count:,} vectors in {len(builds)} builds")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
