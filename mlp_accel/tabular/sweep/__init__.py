"""`mlp-accel sweep`: cross-validation of many settings of `train` on one table."""
