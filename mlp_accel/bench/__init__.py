"""The benchmark harness behind `mlp-accel bench`, `make bench` and `make gpu-check`."""
