"""CPU kernels: vector operations, and the loops that run planned lists of them."""
