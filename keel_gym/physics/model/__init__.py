"""The Model: what a scene compiles to."""
