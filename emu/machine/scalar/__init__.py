"""The machine's lanewise operations. Each is defined once, in the vector vocabulary, and `dispatch` compiles all."""
