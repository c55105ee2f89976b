"""The CuPy backend. docs/gpu.md describes its design."""
