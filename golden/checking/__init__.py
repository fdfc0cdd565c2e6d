"""Whether a result is right, and if it is not, why. See docs/checking/checking.md."""

from golden.checking.layouts import check_layouts
from golden.checking.products import assert_matches, check
from golden.checking.report import Cause, Difference, Report
from golden.checking.units import check_dots, check_registers

__all__ = ["Cause", "Difference", "Report", "assert_matches", "check", "check_dots", "check_layouts", "check_registers"]
