"""Exporting a method, and the detector that results."""
