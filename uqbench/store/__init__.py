"""The cache, and files that are never seen half written."""
