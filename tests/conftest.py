import gc

# Numba and the plain definitions make many small objects, which would keep the collector walking all of PyTorch's.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """The demo goes first: it compiles the machine's interpreter, which the other workers then find in the cache."""
    items.sort(key=lambda item: item.name != "test_demo")
    gc.freeze()
