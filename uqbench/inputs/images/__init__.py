"""Images: files and arrays of any size and colour mode."""
