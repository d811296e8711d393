"""The kinds of input, each in its folder, and what they share. `kind.py` is their interface."""
