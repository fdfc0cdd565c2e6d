"""The threads that stand for waves. Exactly one runs at a time, so a launch is as repeatable as a loop.

Threads are used only so that a kernel can be a plain function that stops in the middle, at a barrier. Each sleeps at
its own gate. The one that runs opens the next one's gate, and then waits at its own. With two waves and one barrier:

    launcher -> wave 0 to the barrier -> wave 1 to the barrier -> wave 0 to its end -> wave 1 to its end -> launcher
"""

import contextvars
import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Final, Self

from emu.compiled.deferred import float_mode

LAUNCHER: Final = None  # in place of a wave's number: the thread that called `launch`


class Stopped(BaseException):
    """Unwinds a wave whose launch is over. A kernel's `except Exception` does not catch it."""


class Turns:
    """Runs each wave up to its next barrier, in the given order, and then starts again."""

    def __init__(self, order: Sequence[int]) -> None:
        self._order = order
        self._gates: dict[int | None, SimpleQueue[None]] = {wave: SimpleQueue() for wave in (*order, LAUNCHER)}
        self._threads: dict[int, threading.Thread] = {}
        self._ready: deque[int] = deque()
        self._waiting: list[int] = []  # at a barrier
        self._running: int | None = LAUNCHER
        self._stopping = False
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *problem: object) -> None:
        self._stopping = True
        running = self._running
        if running is not LAUNCHER:  # interrupted, perhaps because this wave loops for ever
            thread_id = ctypes.c_ulong(self._threads[running].ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(Stopped))
        for wave, thread in self._threads.items():
            self._gates[wave].put(None)
            thread.join()

    def run(self, body: Callable[[int], None], end_phase: Callable[[list[int]], None]) -> None:
        """One workgroup. `end_phase` is told who waits whenever no wave can go on. Their errors are raised here."""
        self._body, self._end_phase = body, end_phase
        for wave in self._order[len(self._threads) :]:  # later workgroups use the same threads
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=(self._serve, wave), name=f"wave {wave}", daemon=True
            )
            thread.start()
            self._threads[wave] = thread
        self._ready.extend(self._order)
        self._pass_on()
        self._wait(LAUNCHER)
        if self._failure:
            raise self._failure

    def barrier(self, wave: int) -> None:
        self._waiting.append(wave)
        self._pass_on()
        self._wait(wave)

    def _serve(self, wave: int) -> None:
        try:
            self._wait(wave)
            with float_mode.ieee_mode():
                while True:
                    self._body(wave)
                    self._pass_on()
                    self._wait(wave)
        except BaseException as problem:
            if not self._stopping:
                self._failure = problem
                self._wake(LAUNCHER)

    def _pass_on(self) -> None:
        if self._stopping:
            raise Stopped
        if not self._ready:
            self._end_phase(self._waiting)
            self._ready, self._waiting = deque(self._waiting), []
        self._wake(self._ready.popleft() if self._ready else LAUNCHER)

    def _wake(self, wave: int | None) -> None:
        self._running = wave
        self._gates[wave].put(None)

    def _wait(self, wave: int | None) -> None:
        self._gates[wave].get()
        if self._stopping:
            raise Stopped
