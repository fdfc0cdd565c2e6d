"""The front end for AMD GPUs, which reads the LLVM IR that their compilers make. See docs/running/amdgpu.md."""
