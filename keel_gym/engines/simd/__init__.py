"""A rigid-body engine in joint coordinates that steps a block of worlds at once, one in each lane of a vector."""
