"""The detector, and exporting, saving and loading it."""
