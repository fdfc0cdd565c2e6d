"""Other units that a result might have come from. Every search for a cause takes its suspects from here.

`neighbours` changes a unit's parameters or rules, and `other_targets` finds the catalogue's units for the same formats.
A suspect is named only once it has been emulated and has given the bits.
"""
