"""What uqbench tells its user: errors, progress, and what is wrong with typed settings."""
