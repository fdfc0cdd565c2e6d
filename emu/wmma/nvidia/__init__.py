"""NVIDIA's tensor cores: instructions, lane maps, units and CUDA's fragments. See docs/hardware/nvidia.md."""
