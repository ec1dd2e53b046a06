"""Compiled kernels, for Numba on a CPU and Triton on a GPU. Each has a portable twin."""
