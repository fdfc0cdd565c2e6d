"""The process that runs the command."""

import atexit
import gc


def start() -> None:
    # Importing Numba makes many objects and no garbage. Searching them, then and at exit, is a fifth of a small check.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from golden.cli import main

    main()


if __name__ == "__main__":
    start()
