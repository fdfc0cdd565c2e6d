def pytest_collection_modifyitems(items):
    """The demo goes first: it compiles the machine's interpreter, which the other workers then find in the cache."""
    items.sort(key=lambda item: item.name != "test_demo")
