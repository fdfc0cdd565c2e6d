"""What runs a family's twin: `sweep` on a processor, `gpu_sweep` on an NVIDIA GPU, `arrays` in NumPy, `c_step` as C."""
