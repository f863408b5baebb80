"""The 2D engine: one Munk2D space a world, driven by compiled loops over pymunk's C library."""
