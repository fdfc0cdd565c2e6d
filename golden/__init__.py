"""Checking kernels and hardware against `emu`."""

from golden.bringup import *  # noqa: F403
from golden.checking import *  # noqa: F403
from golden.explaining import *  # noqa: F403
from golden.files import *  # noqa: F403
