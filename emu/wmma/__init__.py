"""The WMMA instructions of AMD's RDNA targets and, in `nvidia`, NVIDIA's tensor cores."""
