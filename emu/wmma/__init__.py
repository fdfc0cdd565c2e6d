"""AMD RDNA and NVIDIA instructions, and the rocWMMA and CUDA fragment conventions."""
