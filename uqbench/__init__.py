"""uqbench."""
