"""Metrics, their intervals, and comparisons between methods."""
