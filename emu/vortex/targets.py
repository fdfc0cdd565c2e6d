"""The Vortex targets: one for each back end, and one for the early hmma_844 interface."""

from functools import partial

from emu.formats import BF16, E4M3, E5M2, F16, TF32
from emu.target import KIB, Target
from emu.vortex import hmma844, rows

SHARED_MEMORY = 16 * KIB


def _target(name: str, back_end: rows.BackEnd) -> Target:
    simx = "vortex-simx" if back_end.generation == 3 else "vortex2-simx"
    hint = f"The RTL always returns f32, whatever the instruction asks for; only SimX ({simx}) has narrower outputs."
    return Target(
        name=name,
        description=f"Vortex {back_end.description}",
        aliases=(name.replace("vortex-", "vortex3-"),),
        wave_sizes=(4, 8, 16, 32),
        rows=partial(rows.rows, name),
        conventions={"vortex": rows.fragment_type},
        spellings={word: (encoding.format, encoding.scales) for word, encoding in rows.ENCODINGS.items()},
        hints={} if back_end.narrow else dict.fromkeys((TF32, F16, BF16, E4M3, E5M2), hint),
        shared_memory=SHARED_MEMORY,
    )


TARGETS = (
    *(_target(name, back_end) for name, back_end in rows.BACK_ENDS.items()),
    Target(
        name=hmma844.TARGET,
        description="Vortex's early hmma_844 interface",
        aliases=("hmma844",),
        wave_sizes=(8, 32),
        rows=hmma844.rows,
        conventions={"as-written": hmma844.as_written, "repaired": hmma844.repaired},
        uses=("matrix_a", "matrix_b", "matrix_c", "matrix_d", "accumulator"),
        shared_memory=SHARED_MEMORY,
    ),
)
