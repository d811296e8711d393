"""Where a benchmark's classifiers come from. Nothing downstream tells the kinds apart."""
