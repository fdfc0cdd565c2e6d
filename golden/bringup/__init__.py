"""Golden vectors for bringing up a matrix unit. See docs/bring-up.md."""

from golden.bringup.cases.campaign import write_vectors
from golden.bringup.cases.generation import generate, generate_dots
from golden.bringup.cases.unit_file import read_unit
from golden.bringup.cases.vectors import Case, Dots, load
from golden.bringup.coverage.report import Coverage
from golden.bringup.verifying.findings import Verification
from golden.bringup.verifying.verification import verify, verify_trace

__all__ = [
    "Case",
    "Coverage",
    "Dots",
    "Verification",
    "generate",
    "generate_dots",
    "load",
    "read_unit",
    "verify",
    "verify_trace",
    "write_vectors",
]
