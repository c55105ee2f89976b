"""The baselines in other libraries. They are given their batch indices on the device."""

# A peer's time for an iteration does not depend on their number, and its indices use GPU memory.
MAX_GPU_ITERATIONS = 3000
