"""Each hypothesis looks at some wrong outputs and proposes faulty kernels. It need not be right: the engine checks."""

from golden.checking.hypotheses import encoding, other_target, precision, transposed, unwritten

HYPOTHESES = (
    unwritten.propose,
    transposed.propose,
    encoding.propose,
    precision.propose,
    other_target.propose,
)
