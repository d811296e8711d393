"""Texts: reading, tokenising and comparing them."""
