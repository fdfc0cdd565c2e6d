"""Golden vectors for bringing up a matrix unit. See docs/bring-up.md."""

from golden.bringup.campaign import write_vectors
from golden.bringup.coverage import Coverage
from golden.bringup.findings import Verification
from golden.bringup.generation import generate, generate_dots
from golden.bringup.unit_file import read_unit
from golden.bringup.vectors import Case, Dots, load
from golden.bringup.verification import verify, verify_trace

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
