"""Each hypothesis looks at some wrong outputs and proposes faulty kernels. It need not be right: the engine checks."""

from golden.checking.hypotheses import accumulator, encoding, other_target, precision, registers, unwritten
from golden.checking.hypotheses.k_order import k_mismatch, missing_k, stalled
from golden.checking.hypotheses.tiles import carried, permuted, pooled, transposed

# A fallback comes after what would say the same more plainly: a transposed D is also a permuted one.
HYPOTHESES = tuple(
    module.propose
    for module in (
        unwritten,
        transposed,
        accumulator,
        missing_k,
        encoding,
        permuted,
        carried,
        pooled,
        stalled,
        k_mismatch,
        precision,
        other_target,
    )
)
# Tried only if nothing else fits.
LAST_RESORTS = (
    precision.propose_splits,
    other_target.propose_reordered,
    other_target.propose_neighbours,
    registers.propose,
)
