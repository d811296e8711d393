"""What the commands and a Python caller start."""
