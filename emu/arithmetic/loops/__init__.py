"""The loops that run a family's compiled twin: `sweep` on a processor, and `gpu_sweep` on an NVIDIA GPU."""
