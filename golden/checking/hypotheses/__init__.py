"""Each hypothesis looks at some wrong outputs and proposes faulty kernels. It need not be right: the engine checks."""

from golden.checking.hypotheses import accumulator, encoding, other_target, precision, registers, unwritten
from golden.checking.hypotheses.addresses import inferred, likely, overrun
from golden.checking.hypotheses.epilogue import activation, extra_bias, output_rounding, scale, scale_fit
from golden.checking.hypotheses.k_order import k_mismatch, missing_k, stalled
from golden.checking.hypotheses.tiles import carried, permuted, pooled, transposed

# A fallback comes after what would say the same more plainly: a transposed D is also a permuted one.
HYPOTHESES = tuple(
    module.propose
    for module in (
        activation,
        unwritten,
        overrun,
        transposed,
        accumulator,
        encoding,
        scale,
        missing_k,
        permuted,
        carried,
        pooled,
        stalled,
        k_mismatch,
        output_rounding,
        precision,
        other_target,
    )
)
# Those that could still fail a result whose errors are as small as a reordering's, or have something to add.
UNDER_ROUNDING = (missing_k.propose, accumulator.propose, output_rounding.propose)
# Tried in turn, for as long as nothing accounts for all that is wrong.
LAST_RESORTS = (
    precision.propose_splits,
    precision.propose_many_roundings,
    registers.propose,
    likely.propose,
    scale_fit.propose,
    extra_bias.propose,
    inferred.propose,
    other_target.propose_reordered,
    other_target.propose_neighbours,
)
