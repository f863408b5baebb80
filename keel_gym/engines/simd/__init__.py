"""A 3D rigid-body engine that steps sixteen worlds at once, one in each lane of a vector."""
