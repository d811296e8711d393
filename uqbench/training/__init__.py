"""The one training loop, its recipes, and running trained networks."""
