"""Files that say the dtype and the shape of what they hold: NumPy's, safetensors and PyTorch's."""
