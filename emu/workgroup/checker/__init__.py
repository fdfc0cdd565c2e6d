"""The memories and registers of a Python kernel, which keep track of what each wave does to them.

A `Pointer` turns each load or store into an `Access` (`access.py`), noting the kernel's line (`source.py`). The memory
logs it and marks the cells that might be at fault (`memory.py`). At a barrier, or at the end of the launch, the log is
searched for just those cells (`races.py`). Registers know which of their elements are written (`registers.py`).
"""
