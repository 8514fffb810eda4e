"""The source of the fused kernels, in numba. It is imported only when they must be compiled."""
