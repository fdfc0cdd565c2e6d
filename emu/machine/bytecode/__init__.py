"""The bytecode that every front end writes and the interpreter runs. See docs/architecture.md."""
