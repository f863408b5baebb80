"""Meshes and robots, from files."""
