"""Tensors that a Python caller has preprocessed for a model."""
