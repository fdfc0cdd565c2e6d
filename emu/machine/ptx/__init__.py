"""The front end for PTX: `parser` reads the text, and `lowering` turns it into bytecode. See docs/running/ptx.md."""
