"""Turning bodies and joints into pybullet bodies.

Static convex shapes, and lone spheres and boxes, are plain rigid bodies, which bounce and tumble best. All else is a
multibody: one link for each jointed body, and a massless one for each further shape of a compound or joint of a stack.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    add_scaled,
    compose,
    dot,
    inverse,
    rotate,
    scale,
    sub,
    unrotate,
)
from keel_gym.engines.bullet.client import UNLIMITED, Client, bullet
from keel_gym.engines.bullet.drives import Drives
from keel_gym.engines.protocol import (
    BALL,
    BOX,
    CAPSULE,
    CYLINDER,
    DYNAMIC,
    FIXED,
    HINGE,
    KINEMATIC,
    MESH,
    PLANE,
    SLIDER,
    SPHERE,
    STATIC,
    Geometry,
)

# pybullet has no kinematic bodies, so ours are dynamic and too heavy to notice a push.
IMMOVABLE_MASS = 2.0**50
MAX_LINKS = 127
# Up to here 1 - exp(-d) keeps its digits, and pybullet's own damping of rigid bodies follows our law.
NATIVE_DAMPING = 15.0
# The share of an overlap that is mended in a second. A multibody keeps the speed that pushes it out, so that is low for
# a bouncy one. A pair gets less than either's. The ground's is high, since seams trip a body that has sunk; but a bare
# floor under plain bodies has a low one, which keeps a tall stack still.
_BOUNCY, _BOUNCY_RECOVERY, _RECOVERY, _GROUND_RECOVERY, _BARE_RECOVERY = 0.3, 4.0, 30.0, 60.0, 12.0
_CONTACT_DAMPING = 1e12  # that rate is the contact's stiffness over this; both are too large for it to give
_MARGIN = 0.001  # by which pybullet rounds a cylinder's rims
_JOINT_TYPES = {HINGE: 0, SLIDER: 1, BALL: 2, FIXED: 4}
_Y_FOR_Z = (-math.sqrt(0.5), 0.0, 0.0, math.sqrt(0.5))  # pybullet's capsules and cylinders lie along Z


class Form(NamedTuple):
    """A shape's geometry, placed in its link's frame."""

    slot: int
    kind: int
    mesh: int
    concave: int
    size: Vec
    radius: float
    offset: Vec
    rotation: Quat


class Link(NamedTuple):
    """A link's frame has its body's principal axes, and its origin at its joint."""

    body: int  # the slot whose mass it carries, or -1
    form: Form | None
    parent: int = -1
    joint: int = -1  # its row in the joint table
    kind: int = FIXED
    origin: Vec = ZERO
    rest: Quat = IDENTITY
    axis: Vec = (0.0, 0.0, 1.0)
    center: Vec = ZERO
    limits: tuple[float, float] = (-math.inf, math.inf)


class Plan(NamedTuple):
    """Everything about a pybullet body that only building it anew can change. `links[0]` is the base."""

    root: int  # the slot whose motion places it, or -1 for the world
    kind: int
    rigid: bool
    links: tuple[Link, ...]


def form_of(slot: int, shape: Any, shift: Vec = ZERO) -> Form:
    return Form(
        slot, shape.kind, shape.mesh, shape.concave, shape.size, shape.radius, add(shape.offset, shift), shape.rotation
    )


def is_plain(body: Any, shape: Any) -> bool:
    """Whether pybullet's own idea of this shape's inertia is the body's."""
    if shape.kind not in (SPHERE, BOX) or shape.offset != ZERO or shape.rotation != IDENTITY:
        return False
    x, y, z = (each * each / 3 + shape.radius**2 / 5 for each in shape.size)
    natural = body.mass * (y + z), body.mass * (x + z), body.mass * (x + y)
    return all(map(math.isclose, natural, body.inertia))


def with_ends(form: Form, link: Link) -> list[Form]:
    """A capsule or cylinder that can roll as a middle that is a hair thinner, and its two ends. Else just the form.

    pybullet renews one point of a contact in each substep. On a lying roller the other one then trails behind the axis,
    and drives it ever faster. Each end has a contact of its own, so both stay fresh.
    """
    axis, half = rotate(form.rotation, (0.0, 1.0, 0.0)), form.size[1]
    wheel = link.kind == HINGE and link.limits == (-math.inf, math.inf) and abs(dot(axis, link.axis)) > 0.9
    if link.joint >= 0 and not wheel:
        return [form]
    hair = min(0.02 * (form.radius + form.size[0]), 0.2 * _MARGIN)
    if form.kind == CAPSULE and half > 0.0:
        middle, end, reach = form._replace(radius=form.radius - hair), form._replace(kind=SPHERE, size=ZERO), half
    elif form.kind == CYLINDER and min(form.size) > 2 * _MARGIN:
        middle = form._replace(size=sub(form.size, (hair, hair, hair)))
        end, reach = form._replace(size=(form.size[0], _MARGIN, form.size[0])), half - _MARGIN
    else:
        return [form]
    return [middle, *(end._replace(offset=add_scaled(form.offset, axis, side)) for side in (-reach, reach))]


def _shape_id(client: Client, form: Form | None, geometry: Geometry) -> int:
    if form is None:
        return -1
    rotation = form.rotation
    description: dict[str, Any]
    if form.kind == BOX:
        description = {"shapeType": bullet.GEOM_BOX, "halfExtents": form.size}
    elif form.kind == MESH:
        mesh = geometry.info[form.mesh]
        points = geometry.points[mesh["first_point"] :][: mesh["points"]]
        description = {"shapeType": bullet.GEOM_MESH}
        if form.concave:
            tree = geometry.nodes[mesh["surface_root"] : geometry.nodes[mesh["surface_root"]]["skip"]]
            points = geometry.triangles[tree["first"][0] :][: tree["count"].sum()].reshape(-1, 3)
            description["indices"] = list(range(len(points)))
            description["flags"] = bullet.GEOM_CONCAVE_INTERNAL_EDGE  # or a sliding body trips on the seams
        description["vertices"] = (points * np.array(form.size)).tolist()
    elif form.kind == CAPSULE and form.size[1] > 0.0:
        description = {"shapeType": bullet.GEOM_CAPSULE, "radius": form.radius, "height": 2 * form.size[1]}
        rotation = compose(rotation, _Y_FOR_Z)
    elif form.kind == CYLINDER:
        description = {"shapeType": bullet.GEOM_CYLINDER, "radius": form.size[0], "height": 2 * form.size[1]}
        rotation = compose(rotation, _Y_FOR_Z)
    elif form.kind == PLANE:
        description = {"shapeType": bullet.GEOM_PLANE, "planeNormal": (0.0, 1.0, 0.0)}
    else:
        description = {"shapeType": bullet.GEOM_SPHERE, "radius": form.radius}
    return client.shape(form[1:], collisionFramePosition=form.offset, collisionFrameOrientation=rotation, **description)


class Assembly:
    """One pybullet body, made to a plan. Link index i is `plan.links[i + 1]`."""

    def __init__(self, client: Client, plan: Plan, geometry: Geometry, pose: tuple[Vec, Quat], mass: float) -> None:
        self.client, self.plan = client, plan
        links = plan.links[1:]
        shapes = [_shape_id(client, link.form, geometry) for link in plan.links]
        self.id = bullet.createMultiBody(
            mass, shapes[0], -1, *pose, linkMasses=[float(link.body >= 0 or link.joint >= 0) for link in links],
            linkCollisionShapeIndices=shapes[1:], linkVisualShapeIndices=[-1] * len(links),
            linkPositions=[link.origin for link in links], linkOrientations=[link.rest for link in links],
            linkInertialFramePositions=[link.center for link in links],
            linkInertialFrameOrientations=[IDENTITY] * len(links),
            linkParentIndices=[link.parent + 1 for link in links],
            linkJointTypes=[_JOINT_TYPES[link.kind] for link in links], linkJointAxis=[link.axis for link in links],
            useMaximalCoordinates=int(plan.rigid), flags=bullet.URDF_USE_SELF_COLLISION, physicsClientId=client.id,
        )  # fmt: skip
        numbered = list(enumerate(plan.links, -1))
        self.bodies = [(index, link.body) for index, link in numbered if link.body >= 0]
        self.shapes = [(index, link.form.slot) for index, link in numbered if link.form]
        self.drivable = [(index, link.joint) for index, link in numbered if link.kind in (HINGE, SLIDER)]
        self.balls = [(index, link) for index, link in numbered if link.kind == BALL]
        self.drives: Any = None  # made by `equip`
        self.settings: Any = None  # as last set, so that nothing is set twice
        self.used = False  # whether it has been through a step
        self._change(-1, linearDamping=0.0, angularDamping=0.0, maxJointVelocity=UNLIMITED)
        for index, link in numbered:
            # Otherwise a contact that has not closed yet slows the body, and swallows its bounce.
            self._change(index, contactProcessingThreshold=0.0)
            if link.body < 0 <= link.joint:  # between two stacked joints; made with no mass, it would be static
                self._change(index, mass=0.0, localInertiaDiagonal=ZERO)
            bullet.setCollisionFilterGroupMask(self.id, index, 0, 0, client.id)
            if link.limits != (-math.inf, math.inf):
                lower, upper = (min(max(limit, -UNLIMITED), UNLIMITED) for limit in link.limits)
                self._change(index, jointLowerLimit=lower, jointUpperLimit=upper, jointLimitForce=UNLIMITED)
            if link.kind == BALL:
                bullet.setJointMotorControlMultiDof(
                    self.id, index, bullet.POSITION_CONTROL, IDENTITY, force=ZERO, physicsClientId=client.id
                )

        if plan.rigid and plan.kind == DYNAMIC and plan.links[0].form:
            # A fast body stops where a sphere half as thick meets something, and the next substep finds the contact.
            self._change(-1, ccdSweptSphereRadius=0.5 * (min(plan.links[0].form.size) + plan.links[0].form.radius))

    def equip(self, needs: tuple[Any, ...]) -> bool:
        """Make the drives that `needs_of` calls for. False if it has them."""
        if self.drives and self.drives.needs == needs:
            return False
        if self.drives:
            self.drives.remove()
        self.drives = Drives(self.client, self.id, [link for link, _ in self.drivable], needs)
        return True

    def remove(self) -> None:
        if self.drives:
            self.drives.remove()
        self.client.remove(self.id)

    def _change(self, link: int, **values: Any) -> None:
        self.client.change(self.id, link, **values)

    def configure(self, bodies: list[Any], materials: list[tuple[float, float]], bare: bool) -> bool:
        """Set what can change in place, in the order of `bodies` and `shapes`. False if nothing did."""
        ground = self.plan.kind == STATIC and not self.bodies
        if self.settings == (bodies, materials, ground and bare):
            return False
        self.settings = bodies, materials, ground and bare
        for (link, _), body in zip(self.bodies, bodies):
            if link < 0 and self.plan.kind == KINEMATIC:
                self._change(link, mass=IMMOVABLE_MASS, localInertiaDiagonal=(IMMOVABLE_MASS,) * 3)
                continue
            self._change(link, mass=body.mass, localInertiaDiagonal=body.inertia)
            if self.plan.rigid:
                linear, angular = (1.0 - math.exp(-each) for each in (body.damping, body.angular_damping))
                native = self.damps_natively(body)
                self._change(link, linearDamping=linear * native, angularDamping=angular * native)
        for (link, _), (friction, restitution) in zip(self.shapes, materials):
            self._change(link, lateralFriction=friction, restitution=restitution)
            if ground or not self.plan.rigid:
                rate = _RECOVERY if not ground else _BARE_RECOVERY if bare else _GROUND_RECOVERY
                if restitution > _BOUNCY and not self.plan.rigid:
                    rate = _BOUNCY_RECOVERY
                self._change(link, contactStiffness=rate * _CONTACT_DAMPING, contactDamping=_CONTACT_DAMPING)
        return True

    def damps_natively(self, body: Any) -> bool:
        return self.plan.rigid and max(body.damping, body.angular_damping) <= NATIVE_DAMPING

    def tumbles(self, body: Any) -> bool:
        """Whether this is a free multibody whose spin can wander."""
        return (
            not self.plan.rigid and self.plan.kind == DYNAMIC and len(self.bodies) == 1 and len(set(body.inertia)) > 1
        )

    def place(self, pose: tuple[Vec, Quat], velocity: Vec, angular_velocity: Vec) -> None:
        bullet.resetBasePositionAndOrientation(self.id, *pose, self.client.id)
        bullet.resetBaseVelocity(self.id, velocity, angular_velocity, self.client.id)

    def pose_joints(self, joints: dict[int, Any]) -> None:
        """`joints` has the states of ours, by row."""
        for index, link in enumerate(self.plan.links, -1):
            if link.kind == BALL:
                joint = joints[link.joint]
                turned = compose(joint.rotation, link.rest)
                rotation, angular_velocity = (
                    compose(inverse(link.rest), turned),
                    unrotate(turned, joint.angular_velocity),
                )
                bullet.resetJointStateMultiDof(self.id, index, rotation, angular_velocity, self.client.id)
            elif link.kind in (HINGE, SLIDER):
                joint = joints[link.joint]
                bullet.resetJointState(self.id, index, joint.position, joint.velocity, self.client.id)
        if self.drives:
            self.drives.pose([joints[joint].velocity for _, joint in self.drivable])

    def ball_state(self, index: int, link: Link) -> tuple[Quat, Vec]:
        """A ball joint's rotation and angular velocity, as `pose_joints` takes them."""
        rotation, angular_velocity, *_ = bullet.getJointStateMultiDof(self.id, index, self.client.id)
        turned = compose(link.rest, rotation)
        return compose(turned, inverse(link.rest)), rotate(turned, angular_velocity)


def static_pose(motion: Any, shape: Any) -> tuple[Vec, Quat]:
    return add(motion.position, rotate(motion.orientation, shape.offset)), compose(motion.orientation, shape.rotation)


def child_link(slot: int, index: int, kind: int, joint: Any, parent: int, parent_center: Vec) -> Link:
    """The link for a jointed body, as yet without a shape."""
    return Link(
        slot, None, parent, index, kind, add(joint.parent_anchor, parent_center), joint.rest,
        unrotate(joint.rest, joint.axis) if kind in (HINGE, SLIDER) else (0.0, 0.0, 1.0),
        scale(joint.child_anchor, -1.0), (joint.lower, joint.upper),
    )  # fmt: skip
