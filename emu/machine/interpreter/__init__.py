"""The interpreter and its checker, compiled once by Numba. They know no vendor. See docs/architecture.md.

All state is in the records of `state`, which Python lays out and the compiled code reaches by address. The kernel's own
addresses become host addresses in one place only, `memory.access`, which checks their bounds.
"""
