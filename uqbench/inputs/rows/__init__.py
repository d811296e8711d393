"""Rows of a table, or any other vectors of features."""
