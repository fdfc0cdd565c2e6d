"""The reference vectors: a folder beside the checkout that is not ours to ship, and our own cuts that are."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
VECTORS = Path(os.environ.get("WAVEMU_VECTORS", ROOT.parent / "shared" / "vectors"))
OWN = Path(__file__).parent / "data"


def path(name):
    """Skips the test if the vectors are absent, except in CI, where that fails it."""
    if not VECTORS.is_dir():
        reason = "the reference vectors are absent; set WAVEMU_VECTORS to their folder"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return VECTORS / name


def cases(file):
    """{case: {array name: array}} and the file's metadata."""
    found = {}
    with np.load(file) as archive:
        meta = json.loads(str(archive["meta"])) if "meta" in archive else {}
        for key in archive.files:
            if key != "meta":
                case, _, name = key.rpartition("/")
                found.setdefault(case, {})[name] = archive[key]
    return found, meta
