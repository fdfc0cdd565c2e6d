import gc
import os

# The workers already fill the cores, and idle threads of BLAS and PyTorch spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(20_000)  # a worker holds millions of objects, and by default looks through them all far too often


def pytest_collection_modifyitems(items):
    """The demo goes first: it compiles the machine's interpreter, which the other workers then find in the cache."""
    items.sort(key=lambda item: item.name != "test_demo")
