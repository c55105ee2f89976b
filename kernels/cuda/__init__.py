"""CUDA C++ kernels, and the code that assembles them into programs."""
