"""SPRING joints, which pybullet lacks, as forces."""

from typing import Any

from keel_gym.compiled.vectors import IDENTITY, ZERO, Vec, add, cross, dot, length, rotate, scale, sub, unit
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.client import IN_WORLD, bullet, state_of
from keel_gym.engines.laws import passive_law


class Spring:
    """The passive law needs the velocity v' after a substep h, which is foretold as v' = v + w p + d.

    p is the spring's impulse. w bounds the inverse effective mass from above, which keeps any spring stable, and d is
    the rest of the last substep's change, which makes the force exact whenever it is steady.
    """

    def __init__(self, world: Any, index: int) -> None:
        self.world, self.index = world, index
        self.ends = world.shard.topology[index][1:3]
        self.inverse_mass = 0.0
        self.impulse, self.velocity = 0.0, None  # of the last substep; the velocity is unknown after a write

    def before_substep(self, substep: float, number: int) -> None:
        world, w = self.world, self.inverse_mass
        points, gap, velocity = self._measure()
        change = 0.0 if self.velocity is None else velocity - self.velocity
        joint = world.joints[self.index]
        speed, inertia = (
            passive_law(joint, length(gap), velocity, substep) if joint.stiffness or joint.damping else (0, 0)
        )
        self.impulse = inertia * (speed - velocity - change + w * self.impulse) / (1.0 + inertia * w)
        self.velocity = velocity
        for slot, point, sign in zip(self.ends, points, (-1.0, 1.0)):
            if slot in world.end_of_body:
                force = scale(unit(gap), sign * self.impulse / substep)
                bullet.applyExternalForce(*world.end_of_body[slot], force, point, IN_WORLD, world.client.id)

    def finish(self) -> None:
        _, gap, velocity = self._measure()
        table, offset = self.world.shard.raw.joint_states, self.world.joint_offset(self.index)
        rows.write_coordinates(table, offset, length(gap), velocity, rows.read_coordinates(table, offset)[2], 0.0)

    def _measure(self) -> tuple[list[Vec], Vec, Any]:
        """The two anchors, the way from the parent's to the child's, and how fast that lengthens."""
        world, joint = self.world, self.world.joints[self.index]
        points, velocities = [], []
        for slot, anchor in zip(self.ends, (joint.parent_anchor, joint.child_anchor)):
            position, orientation, velocity, angular_velocity = ZERO, IDENTITY, ZERO, ZERO
            if slot in world.end_of_body:
                position, orientation, velocity, angular_velocity = state_of(world.end_of_body[slot], world.client.id)
            elif slot >= 0:
                position, orientation = world.motion(slot)[:2]
            arm = rotate(orientation, anchor)
            points.append(add(position, arm))
            velocities.append(add(velocity, cross(angular_velocity, arm)))
        gap = sub(points[1], points[0])
        return points, gap, dot(sub(velocities[1], velocities[0]), unit(gap))
