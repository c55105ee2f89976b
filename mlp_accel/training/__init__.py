"""The training loop: it schedules steps and records their results, and an engine runs them."""
