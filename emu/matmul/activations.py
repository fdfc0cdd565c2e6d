"""The functions that an epilogue can end with. Each is worked out in f64, and rounded once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emu.errors import Error

_erfc = np.frompyfunc(math.erfc, 1, 1)


def _relu(x: np.ndarray) -> np.ndarray:
    return np.where(x <= 0, 0, x)  # a NaN stays, as in PyTorch


def _gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / 2 * _erfc(-x / math.sqrt(2)).astype(np.float64))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _silu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / (1 + np.exp(-x)))


ACTIVATIONS = {"relu": _relu, "gelu": _gelu, "gelu_tanh": _gelu_tanh, "silu": _silu}
Activation = str | Callable[[np.ndarray], Any]


def activated(activation: Activation, x: np.ndarray) -> np.ndarray:
    """In the dtype of `x`, which is also what a function of the user's is given."""
    if isinstance(activation, str):
        return ACTIVATIONS[activation](x.astype(np.float64)).astype(x.dtype)
    advice = "It must take a NumPy array, and return a function of each element."
    try:
        y = np.asarray(activation(x.copy()))
    except (TypeError, AttributeError) as problem:
        raise Error(f"The activation {activation_name(activation)} failed: {problem}. {advice}") from problem
    if y.shape != x.shape:
        raise Error(f"The activation {activation_name(activation)} turned shape {x.shape} into {y.shape}. {advice}")
    return y.astype(x.dtype)


def activation_name(activation: Activation) -> str:
    return activation if isinstance(activation, str) else getattr(activation, "__name__", "function")
