"""C's printf, for a kernel that prints."""

import re
import struct
from collections.abc import Callable

from emu.machine.bytecode.kernel import WaveView

LONGEST_STRING = 1 << 16
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t|L|)([diuoxXcspfFeEgGaA%])")
_INTEGER_BITS = {"hh": 8, "h": 16, "": 32}  # all others have 64
WIDEST = 9999


def c_string(wave: WaveView, lane: int, address: int) -> str:
    return wave.read(address, LONGEST_STRING, lane).partition(b"\0")[0].decode(errors="replace")


def formatted(wave: WaveView, lane: int, format: int, next_argument: Callable[[int], bytes]) -> str:
    """`format` is the address of the format string, and `next_argument(size)` gives the bytes of each argument."""

    def integer(bits: int, signed: bool) -> int:
        return int.from_bytes(next_argument(max(4, bits // 8))[: bits // 8], "little", signed=signed)

    def converted(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = str(max(-WIDEST, min(integer(32, True), WIDEST))) if width == "*" else width
        precision = str(max(0, min(integer(32, True), WIDEST))) if precision == "*" else precision
        style = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind in "diuoxX":
            value = integer(_INTEGER_BITS.get(length, 64), signed=kind in "di")
            return ((style if value or kind in "diu" else style.replace("#", "")) + kind) % value
        if kind == "c":
            return f"{style}s" % chr(integer(8, False))
        if kind in "sp":
            address = integer(64, False)
            text = c_string(wave, lane, address) if kind == "s" else f"{address:#x}"
            return f"{style}s" % (text if address else {"s": "(null)", "p": "(nil)"}[kind])
        return _float(style, kind, next_argument(8).ljust(8, b"\0"))

    return _CONVERSION.sub(converted, c_string(wave, lane, format))


def _float(style: str, kind: str, data: bytes) -> str:
    (value,) = struct.unpack("<d", data)
    if kind in "aA":
        text = re.sub(r"\.?0*p", "p", value.hex()).replace("0xp", "0x0p")
        return f"{style.partition('.')[0]}s" % (text.upper() if kind == "A" else text)
    if value != value and data[-1] & 0x80:  # Python leaves a NaN's sign out
        return f"{style.partition('.')[0]}s" % ("-NAN" if kind.isupper() else "-nan")
    return (style + kind) % value
