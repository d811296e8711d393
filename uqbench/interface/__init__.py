"""All that a plugin sees: methods, models, data sets and their inputs."""
