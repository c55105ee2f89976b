"""Training on tables: reading, encoding, splitting, and the resulting `Model`."""
