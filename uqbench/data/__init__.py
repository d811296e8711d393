"""Data sets, their splits, and the way from stored inputs to batches."""
