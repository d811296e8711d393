"""Readers for the images, tables and checkpoints that users bring."""
