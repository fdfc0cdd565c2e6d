"""The outputs from which a pairing of k is inferred, as the linear map from a pairing X to A X B."""

import numpy as np

from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import Points
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation

LONGEST_PERIOD = 256
OUTPUTS_EACH = 32  # for each k of a period
FEWEST_TO_CENTRE = 4  # rows, or columns


class Sample:
    """Some rows and columns, scaled alike and centred, so that inputs with a mean do not all resemble each other."""

    def __init__(self, case: Investigation, focus: Focus, period: int) -> None:
        items, rows, columns = _chosen_outputs(focus, period)
        height, width = len(rows), len(columns)
        a, b, _ = estimate(case.kernel.cut(items, rows, columns))
        a, b, errors = _centred(*_scaled(a, b, case.residual[np.ix_(items, rows, columns)]))
        padding = -a.shape[2] % period
        self.a = np.pad(a, [(0, 0), (0, 0), (0, padding)]).reshape(len(items), -1, period)
        self.b = np.pad(b, [(0, 0), (0, padding), (0, 0)])
        self.errors, self.period = errors, period
        self.is_scarce = errors.size < OUTPUTS_EACH * period * 3 // 4 or period <= 16 or min(height, width) < 16
        # The sum of squares at each k, of A and of B.
        self.powers = (
            (self.a.reshape(len(items), height, -1) ** 2).sum(axis=1).reshape(-1, period),
            (self.b**2).sum(axis=2).reshape(-1, period),
        )

    def outputs(self, change: np.ndarray) -> np.ndarray:
        """A X B"""
        return np.asarray((self.a @ change).reshape(*self.errors.shape[:2], -1) @ self.b)

    def sides(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A, and `errors` times B transposed, each as rows of one period. They agree at the k that met."""
        return self.a.reshape(-1, self.period), (errors @ self.b.swapaxes(1, 2)).reshape(-1, self.period)

    def likeness(self, errors: np.ndarray) -> np.ndarray:
        """The adjoint of `outputs`: how much each pair's products resemble `errors`."""
        a, through_b = self.sides(errors)
        return np.asarray(a.T @ through_b)

    def left_over(self, pairs: np.ndarray) -> float:
        change = pairs - np.eye(self.period, dtype=np.float32)
        return float(((self.errors - self.outputs(change)) ** 2).sum() / (self.errors**2).sum())


def _chosen_outputs(focus: Focus, period: int) -> Points:
    """Items, rows and columns: as square a patch as there is, and more items if one is too small."""
    items, rows, columns = focus.span
    wanted = OUTPUTS_EACH * period
    if period > LONGEST_PERIOD:  # each k has more strangers to be told from
        wanted *= 2
    width = min(len(columns), max(int(wanted**0.5), wanted // len(rows)))
    height = min(len(rows), wanted // width + 1)
    depth = wanted // (width * height) + 1 if width * height < wanted else 1
    return items[:depth], _some(rows, height), _some(columns, width)


def _scaled(a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    """So that the largest element of each row of A, and of each column of B, is 1."""
    a, b, errors = (np.nan_to_num(x, posinf=0, neginf=0) for x in (a, b, errors))
    row_sizes = np.abs(a).max(axis=2, keepdims=True) + 1e-37
    column_sizes = np.abs(b).max(axis=1, keepdims=True) + 1e-37
    return tuple(x.astype(np.float32) for x in (a / row_sizes, b / column_sizes, errors / row_sizes / column_sizes))


def _centred(a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Less the mean row of A and the mean column of B, where there are enough to spare one."""
    if errors.shape[1] >= FEWEST_TO_CENTRE:
        a, errors = (x - x.mean(axis=1, keepdims=True) for x in (a, errors))
    if errors.shape[2] >= FEWEST_TO_CENTRE:
        b, errors = (x - x.mean(axis=2, keepdims=True) for x in (b, errors))
    return a, b, errors


def _some(indices: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(indices)[:count])
