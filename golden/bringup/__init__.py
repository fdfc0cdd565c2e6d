"""Golden vectors for bringing up a matrix unit. See docs/bring-up.md."""

from golden.bringup.generation import generate, generate_dots
from golden.bringup.vectors import Case, Dots, load
from golden.bringup.verification import Verification, verify

__all__ = ["Case", "Dots", "Verification", "generate", "generate_dots", "load", "verify"]
