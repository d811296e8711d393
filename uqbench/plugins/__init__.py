"""Finding, saving and scaffolding methods and data sets."""
