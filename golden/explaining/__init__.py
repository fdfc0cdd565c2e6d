"""One output, step by step. See docs/commands.md."""

from golden.explaining.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
