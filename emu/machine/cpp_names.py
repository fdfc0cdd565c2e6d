"""The names that C++ gives to functions, which a compiler's text holds only in mangled form."""

import re

_START = re.compile(r"_ZL?(N?)K?")
_LENGTH = re.compile(r"L?([1-9]\d{0,3})")


def plain_name(symbol: str) -> str:
    """Without namespaces, template arguments and parameters: gemm, from _ZN2my4gemmILi64EEEvPf."""
    if not (start := _START.match(symbol)):
        return symbol
    name, at = symbol, start.end()
    while length := _LENGTH.match(symbol, at):
        at = length.end() + int(length[1])
        name = symbol[length.end() : at]
        if not start[1]:  # outside a namespace, what follows is a parameter's type
            break
    return name or symbol
