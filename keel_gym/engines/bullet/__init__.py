"""The reference 3D engine: pybullet in DIRECT mode, with worlds sharing clients and clients spread over processes."""
