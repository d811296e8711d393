"""Readers for the folders, tables and archives that users bring."""
