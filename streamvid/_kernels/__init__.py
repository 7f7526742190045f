"""What kernels stand on: Numba's compiler and vectors, threads, and copies to a device."""
