"""Built-in uncertainty methods, one per file."""
