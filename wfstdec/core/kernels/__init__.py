"""Compiled kernels, for Numba on a CPU and Triton on a GPU. Each has a portable twin in PyTorch.

Callers use `attention`, `logits`, `walking` and `backends`, which choose a kernel or its twin.
Start with those. The `cpu*` modules need Numba, and the Triton kernels need Triton. The CPU's
matrix product is in `panels`, `products` and `tiles`, from the outside in. `jobs` spreads a kernel
over threads, and `vectors` writes LLVM's vector instructions.
"""
