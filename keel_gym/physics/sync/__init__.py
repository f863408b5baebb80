"""Columns to and from the engine's tables."""
