"""One launch, from Python's side: its memory, the interpreter's state, the order of its clusters, and its reports."""
