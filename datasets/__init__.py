"""Built-in data sets, one file per set or family."""
