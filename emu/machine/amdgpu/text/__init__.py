"""Reading the text of LLVM IR. A function is parsed only once a kernel reaches it."""
