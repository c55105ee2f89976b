"""Plots of training, tables and importances. They require matplotlib, but no display."""
