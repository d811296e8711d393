"""Stored inputs: subsets of them, and bringing images to one size."""
