"""Infrastructure that is not specific to neural networks."""
