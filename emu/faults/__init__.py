"""What a check of a kernel finds and how it is worded, whatever language the kernel was written in.

A checker says what each wave did (`events.py`), gathers those events into a `Fault` (`fault.py`), and adds it to the
launch's `Findings` (`findings.py`). At the end of the launch they are raised together, as one `KernelError`:

    The kernel has 1 fault.
    race: byte 0 of shared tile is written by one wave and read by another, in no set order. Put a barrier ...
        workgroup (0, 0, 0), wave 0, lane 0: store at gemm.py:12 in kernel
            tile[wave.thread] = a[wave.thread]
        workgroup (0, 0, 0), wave 1, lanes 0-63: load at gemm.py:13 in kernel
            first = tile[0]
"""
