"""The threads that stand for waves. Exactly one runs at a time, so a launch is as repeatable as a loop."""

import contextvars
import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Self

from emu.compiled.deferred import float_mode


class Stopped(BaseException):
    """Unwinds a wave whose launch is over. A kernel's `except Exception` does not catch it."""


class Turns:
    """Runs each wave up to its next barrier, in the given order, and then starts again."""

    def __init__(self, order: Sequence[int]) -> None:
        self._order = order
        self._gates: dict[int | None, SimpleQueue[None]] = {wave: SimpleQueue() for wave in (*order, None)}
        self._threads: dict[int, threading.Thread] = {}
        self._ready: deque[int] = deque()
        self._waiting: list[int] = []
        self._running: int | None = None  # None is the launching thread
        self._stopping = False
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *problem: object) -> None:
        self._stopping = True
        if (running := self._running) is not None:  # interrupted, perhaps because this wave loops for ever
            thread_id = ctypes.c_ulong(self._threads[running].ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(Stopped))
        for wave, thread in self._threads.items():
            self._gates[wave].put(None)
            thread.join()

    def run(self, body: Callable[[int], None], end_phase: Callable[[list[int]], None]) -> None:
        """One workgroup. `end_phase` is told who waits whenever no wave can go on. Their errors are raised here."""
        self._body, self._end_phase = body, end_phase
        for wave in self._order[len(self._threads) :]:
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=(self._serve, wave), name=f"wave {wave}", daemon=True
            )
            thread.start()
            self._threads[wave] = thread
        self._ready.extend(self._order)
        self._pass_on()
        self._wait(None)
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
                self._wake(None)

    def _pass_on(self) -> None:
        if self._stopping:
            raise Stopped
        if not self._ready:
            self._end_phase(self._waiting)
            self._ready, self._waiting = deque(self._waiting), []
        self._wake(self._ready.popleft() if self._ready else None)

    def _wake(self, wave: int | None) -> None:
        self._running = wave
        self._gates[wave].put(None)

    def _wait(self, wave: int | None) -> None:
        self._gates[wave].get()
        if self._stopping:
            raise Stopped
