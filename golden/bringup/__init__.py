"""Golden vectors for bringing up a matrix unit. See docs/bring-up/bring-up.md."""

from golden.bringup.cases.campaign import write_vectors
from golden.bringup.cases.generation import generate, generate_dots
from golden.bringup.cases.own_stimulus import dots_from, tiles_from
from golden.bringup.cases.vectors import Case, Dots, load
from golden.bringup.coverage.report import Coverage
from golden.bringup.identifying.identification import Identification, identify
from golden.bringup.reporting.findings import Verification
from golden.bringup.traces.pairing import read_trace
from golden.bringup.units.c_model import write_model
from golden.bringup.units.unit_file import read_unit
from golden.bringup.verifying.shrinking import shrink
from golden.bringup.verifying.verification import follow_up, verify, verify_trace

__all__ = [
    "Case",
    "Coverage",
    "Dots",
    "Identification",
    "Verification",
    "dots_from",
    "follow_up",
    "generate",
    "generate_dots",
    "identify",
    "load",
    "read_trace",
    "read_unit",
    "shrink",
    "tiles_from",
    "verify",
    "verify_trace",
    "write_model",
    "write_vectors",
]
