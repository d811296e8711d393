"""The description of an experiment, from a suite or a call, and preparing each benchmark's data."""
