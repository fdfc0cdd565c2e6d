"""Whether a result is right, and if it is not, why. See docs/checking.md."""

from golden.checking.products import assert_matches, check
from golden.checking.report import Cause, Difference, Report

__all__ = ["Cause", "Difference", "Report", "assert_matches", "check"]
