"""Joints: how far each is strained, and those of a tree as its freedoms and their drives."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, nothing, sign, splat
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, compose, cross, dot, inverse, rotate, scale, sub
from keel_gym.engines.protocol import BALL, HINGE, SLIDER
from keel_gym.engines.simd.bodies import velocity_at
from keel_gym.engines.simd.drives import MENDING, TOLERANCE, drive, is_driven, start_drive
from keel_gym.engines.simd.matrices import diagonal
from keel_gym.engines.simd.response import freedom_of, member_at, mode_of
from keel_gym.engines.simd.state import body_at, joint_at, node_at


@inline
def anchors(joint: Record, a: Record, b: Record) -> tuple[Vec, Vec, Vec]:
    """From each body's centre to its anchor, and from the parent's anchor to the child's."""
    arm_a, arm_b = rotate(a.orientation, joint.parent_anchor), rotate(b.orientation, joint.child_anchor)
    return arm_a, arm_b, sub(sub(add(b.position, arm_b), a.position), arm_a)


@inline
def speed_before(a: Record, b: Record, linear: Vec, turn_a: Vec, turn_b: Vec) -> Real:
    sliding = dot(linear, sub(b.velocity_before, a.velocity_before))
    return sliding + dot(turn_b, b.spin_before) - dot(turn_a, a.spin_before)


@routine
def measure(joint: Record, kind: int, a: Record, b: Record, substep: float) -> None:
    """Set a rigid joint's arms and free direction, and the gap and twist that it must mend, all along world axes."""
    arm_a, arm_b, gap = anchors(joint, a, b)
    direction = rotate(a.orientation, joint.axis)
    if kind == SLIDER:  # others pull at the parent's own anchor, or they would twist a slender parent about its length
        arm_a, joint.position = add(arm_a, gap), dot(gap, direction)
        gap = add_scaled(gap, direction, -joint.position)
    else:  # anchors move on arcs, so mend in advance what straight steps would open up
        inward = sub(
            cross(b.spin_before, cross(b.spin_before, arm_b)), cross(a.spin_before, cross(a.spin_before, arm_a))
        )
        gap = add_scaled(gap, inward, 0.5 * substep * substep / MENDING)
    if kind == HINGE:
        joint.twist = cross(direction, rotate(b.orientation, joint.childs_axis))
    elif kind == BALL:
        joint.twist = nothing()
    else:
        turn = compose(b.orientation, inverse(compose(a.orientation, joint.rest)))
        joint.twist = scale(turn[:3], 2.0 * sign(turn[3]))
    joint.arm_a, joint.arm_b, joint.gap, joint.direction = arm_a, arm_b, gap, direction


@routine
def hang(work: Record, index: int, link: Record, substep: float) -> None:
    """Start the node of a tree joint's child, after its parent's."""
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    measure(joint, link.kind, a, b, substep)
    member, rate = member_at(work, link.child), -MENDING / substep
    node, parent = node_at(work.nodes, member.node), node_at(work.nodes, member_at(work, link.parent).node)
    spin = add_scaled(parent.spin, joint.twist, rate)
    at_anchor = add_scaled(velocity_at(parent.velocity, parent.spin, joint.arm_a), joint.gap, rate)
    node.velocity, node.spin = sub(at_anchor, cross(spin, joint.arm_b)), spin
    node.offset = sub(joint.arm_a, joint.arm_b)
    for level in range(member.own, member.depth):
        freedom = freedom_of(work, member, level)
        if link.kind == SLIDER:
            freedom.velocity, freedom.spin = joint.direction, nothing()
        else:
            axis = joint.direction if link.kind == HINGE else diagonal(1.0)[level - member.own]
            freedom.velocity, freedom.spin = cross(joint.arm_b, axis), axis


@inline
def _push_along(work: Record, member: Record, impulse: Real) -> None:
    for level in range(member.start, member.depth):
        freedom = freedom_of(work, member, level)
        freedom.speed += freedom.ease * mode_of(work, member, level).rate * impulse


@routine
def start_tree_drive(work: Record, index: int, link: Record, substep: float) -> bool:
    """Returns whether it has anything to solve."""
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    member, direction = member_at(work, link.child), joint.direction
    if link.kind == HINGE:
        speed = dot(direction, sub(b.spin_before, a.spin_before))
    else:
        speed = speed_before(a, b, direction, cross(joint.arm_a, direction), cross(joint.arm_b, direction))
    impulse = start_drive(joint, speed, substep)
    if bits(abs(impulse) > 0.0):
        _push_along(work, member, impulse)
    if not is_driven(joint):
        return False
    give = splat(0.0)
    for level in range(member.start, member.depth):
        rate = mode_of(work, member, level).rate
        give += freedom_of(work, member, level).ease * rate * rate
    joint.give, joint.mass = give, 1.0 / give
    return True


@routine
def solve_tree_drive(work: Record, index: int, child: int, live: Mask, substep: float) -> int:
    """One pass. Returns the lanes where it still made a difference."""
    joint, member, speed = joint_at(work.joints, index), member_at(work, child), splat(0.0)
    for level in range(member.start, member.depth):
        speed += mode_of(work, member, level).rate * freedom_of(work, member, level).speed
    added = drive(joint, joint.mass, speed, live, substep)
    if not bits(abs(added) > 0.0):
        return 0
    _push_along(work, member, added)
    return bits(abs(added * joint.give) > TOLERANCE)


@routine
def turn_hinge(work: Record, index: int, link: Record, substep: float) -> None:
    """Follow a hinge's angle through the step; the bridge measures it afresh afterwards."""
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    joint.position += dot(sub(b.spin, a.spin), joint.direction) * substep
