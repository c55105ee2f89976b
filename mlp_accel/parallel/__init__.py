"""Executors that train many models: on threads, in lockstep on a GPU, or on Dask."""
