"""Rigid-body physics for a world's entities, in 2D and 3D."""

from keel_gym.physics.api import Physics
from keel_gym.physics.assets import terrain
from keel_gym.physics.assets.chains import spawn_chain
from keel_gym.physics.assets.meshes import add_height_field, add_mesh, add_polygon
from keel_gym.physics.assets.mjcf import load_mjcf
from keel_gym.physics.assets.urdf import load_urdf
from keel_gym.physics.dimensions import Physics2D, Physics3D, setup_physics_2d, setup_physics_3d
from keel_gym.physics.robot import Robot

__all__ = [
    "Physics", "Physics2D", "Physics3D", "Robot", "add_height_field", "add_mesh", "add_polygon", "load_mjcf",
    "load_urdf", "setup_physics_2d", "setup_physics_3d", "spawn_chain", "terrain",
]  # fmt: skip
