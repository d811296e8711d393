"""Built-in suites and the speed benchmark."""
