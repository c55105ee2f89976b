"""Layer and loss classes, which run eagerly on NumPy or CuPy arrays, and `Network`."""
