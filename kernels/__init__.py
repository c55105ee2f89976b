"""Formulas and the compiled code made from them. Nothing here imports the rest of the package."""

if __name__ != "mlp_accel.kernels":
    # Numba's disk cache records module names, so a second name would corrupt it.
    raise ImportError("import this package as mlp_accel.kernels")
