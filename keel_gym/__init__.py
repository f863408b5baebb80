"""Batched physics environments for reinforcement learning. Importing this registers the `keel/` ids."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keel_gym.app import App
from keel_gym.components import (
    BodyType,
    CenterOfMass,
    Collider2D,
    Collider3D,
    CollisionEvent2D,
    CollisionEvent3D,
    Color,
    Inertia3D,
    Joint2D,
    Joint3D,
    JointType,
    Motor,
    Part,
    RigidBody2D,
    RigidBody3D,
    ShapeType2D,
    ShapeType3D,
    Transform2D,
    Transform3D,
)
from keel_gym.core.registry import register
from keel_gym.core.snapshot import Snapshot
from keel_gym.ecs import Array, Entity, Optional, Phase, Pooled, Without, World, component, event
from keel_gym.errors import BlowUpError, PhysicsError, PoolFullError, SceneError, SnapshotError, TaskError
from keel_gym.keys import KEYS
from keel_gym.render.cameras import Camera2D, Camera3D
from keel_gym.robot_components import Actuator, ActuatorState, ContactPair, Site, SoftContact, SolverOptions
from keel_gym.task.actions import AngularVelocity, Discrete, Force, Impulse, JointMotor, Torque, Velocity
from keel_gym.task.actuators import Actuators
from keel_gym.task.base import GoalTask, Recipe, Task
from keel_gym.task.end_effector import EndEffector
from keel_gym.task.memory_terms import History, LastAction, Noisy
from keel_gym.task.observations import Computed, Contact, Image, JointState, Lidar, Orientation, Query, View
from keel_gym.task.randomize import Randomize
from keel_gym.task.robot_terms import AirTime, HeightScan, LocalAngularVelocity, LocalVelocity, ProjectedGravity

if TYPE_CHECKING:
    from keel_gym.checks import check
    from keel_gym.evaluation import evaluate
    from keel_gym.physics import Physics2D, Physics3D
    from keel_gym.rollouts import rollout
    from keel_gym.scene import Scene
    from keel_gym.task.randomness import Rng
    from keel_gym.task.world import TaskWorld
    from keel_gym.training.export import export as export
    from keel_gym.training.learner import train as train
    from keel_gym.training.policy import load_policy as load_policy

__version__ = "0.2.0"
__all__ = [
    "Actuator", "ActuatorState", "Actuators", "AirTime", "AngularVelocity", "App", "Array", "BlowUpError", "BodyType",
    "Camera2D", "Camera3D", "CenterOfMass", "Collider2D", "Collider3D", "CollisionEvent2D", "CollisionEvent3D", "Color",
    "Computed", "Contact", "ContactPair", "Discrete", "EndEffector", "Entity", "Force", "GoalTask", "HeightScan",
    "History", "Image", "Impulse", "Inertia3D", "Joint2D", "Joint3D", "JointMotor", "JointState", "JointType",
    "LastAction", "Lidar", "LocalAngularVelocity", "LocalVelocity", "Motor", "Noisy", "Optional", "Orientation", "Part",
    "Phase", "Physics2D", "Physics3D", "PhysicsError", "PoolFullError", "Pooled", "ProjectedGravity", "Query",
    "Randomize", "Recipe", "RigidBody2D", "RigidBody3D", "Rng", "Scene", "SceneError", "ShapeType2D", "ShapeType3D",
    "Site", "Snapshot", "SnapshotError", "SoftContact", "SolverOptions", "Task", "TaskError", "TaskWorld", "Torque",
    "Transform2D", "Transform3D", "Velocity", "View", "Without", "World", "check", "component", "evaluate", "event",
    "register", "rollout",
]  # fmt: skip

# These load numba or an optional library, so they wait until someone asks for them.
_LAZY_NAMES = {
    "Physics2D": "physics", "Physics3D": "physics", "Rng": "task.randomness", "Scene": "scene",
    "TaskWorld": "task.world", "evaluate": "evaluation", "rollout": "rollouts", "check": "checks",
    "export": "training.export", "load_policy": "training.policy", "train": "training.learner",
}  # fmt: skip
_LAZY_MODULES = ("minari", "pettingzoo", "physics", "renderer", "rsl_rl", "sb3", "scene")


def __getattr__(name: str) -> Any:
    if name.removeprefix("KEY_") in KEYS and name.startswith("KEY_"):
        return KEYS[name.removeprefix("KEY_")]
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"keel_gym.{_LAZY_NAMES[name]}"), name)
    if name in _LAZY_MODULES:
        return importlib.import_module(f"keel_gym.{name}")
    raise AttributeError(f"module 'keel_gym' has no attribute {name!r}")


# A checkout links `envs` and `scenes` into the package. Where links are not to be had, they are found beside it.
if not (Path(__file__).parent / "envs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))
importlib.import_module("keel_gym.envs")
