"""Jobs: planning them from a suite, and running them here or elsewhere."""
