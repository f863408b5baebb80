"""Holding jointed bodies to the energy and the momentum that they were given.

pybullet steps their Coriolis forces explicitly, which feeds a whirling chain until it blows up, and sends a free one
off course. So each step's gains are set against what the forces did, and a surplus is taken out of the chain's motion.
"""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, bind, inline, kernel, routine
from keel_gym.compiled.vectors import ZERO, Vec, add, add_scaled, dot, put, quat, scale, sub, times, unrotate, vec
from keel_gym.engines.laws import is_servo, measure_joint, motor_effort, state_of
from keel_gym.engines.protocol import (
    CHANGED,
    DYNAMIC,
    FRESH,
    MOVED,
    THE_WORLD,
    VELOCITY,
    Tables,
    record,
)

_BRISK = 0.01  # radians in a substep; the error goes with its square, and under this it is lost among others
_MOST_ERROR = 8.0  # times that square; a larger gain has another cause, such as being pushed out of the floor
_CREDIT = 0.2  # the shard of its energy that a tree may lose in error and win back; more keeps a wild one wild
_SLACK = 0.02  # mending is slow, so errors are left until they reach this shard of the liveliest motion so far

ACCOUNT = record(
    surplus=1, stray=3, peak=1, mended=np.int64, driven=np.int64, held=np.int64, lossy=np.int64, gain=1, kick=3,
    kinetic=1, angular_velocity=1, mass=1, momentum=3,
)  # fmt: skip
"""One tree's. `surplus` and `stray` sum each step's unearned energy, `gain`, and momentum, `kick`. It is `driven` if
something did work that we cannot sum, `held` if something may have taken momentum, and `lossy` if energy. `spin` is the
square of the fastest."""


@inline
def _kinetic(body: Record, motion: Record) -> float:
    velocity, angular_velocity = vec(motion.velocity), unrotate(quat(motion.orientation), vec(motion.angular_velocity))
    return 0.5 * (
        body.mass * dot(velocity, velocity) + dot(angular_velocity, times(vec(body.inertia), angular_velocity))
    )


@inline
def _lagging(motion: Record, substep: float) -> Vec:
    """Where a body was when it had its velocity. Work up to there has no error of the first order."""
    return add_scaled(vec(motion.position), vec(motion.velocity), -0.5 * substep)


@inline
def _is_still(kinds: Array, motion: Array, world: int, slot: int) -> bool:
    if slot == THE_WORLD:
        return True
    body = motion[world, slot]
    return kinds[world, slot] != DYNAMIC and vec(body.velocity) == ZERO and vec(body.angular_velocity) == ZERO


@inline
def _note_pull(accounts: Array, tree_of: Array, kinds: Array, motion: Array, world: int, a: int, b: int) -> None:
    """Two bodies pushed each other. That does no work on a tree if the other is still, or is its own."""
    for one, other in ((a, b), (b, a)):
        if tree_of[one] >= 0:
            account, outside = accounts[world, tree_of[one]], tree_of[one] != tree_of[other]
            account.lossy = 1
            account.held |= outside
            account.driven |= outside and not _is_still(kinds, motion, world, other)


@inline
def _forget(account: Record) -> None:
    account.surplus = account.peak = 0.0
    put(account.stray, ZERO)


@kernel
def _open(accounts: Array, trees: Array, kinds: Array, topology: Array, changes: Array, world_changes: Array) -> None:
    """Number each body's tree by its first joint. A root that is not dynamic joins nothing, and is in none."""
    for world in range(len(accounts)):
        tree_of = trees[world]
        for slot in range(changes.shape[1]):
            if tree_of[slot] >= 0 and accounts[world, tree_of[slot]].mended and not world_changes[world] & FRESH:
                changes[world, slot] |= MOVED | VELOCITY
                world_changes[world] |= CHANGED
            tree_of[slot] = -1
        for tree in range(len(topology)):
            edge = topology[tree]
            if edge.in_tree:
                tree_of[edge.child] = tree if tree_of[edge.parent] < 0 else tree_of[edge.parent]
                if edge.parent != THE_WORLD and kinds[world, edge.parent] == DYNAMIC:
                    tree_of[edge.parent] = tree_of[edge.child]
            account = accounts[world, tree]
            account.mended = account.driven = account.held = account.lossy = 0
            account.gain = account.kinetic = account.angular_velocity = account.mass = 0.0
            put(account.momentum, ZERO)
            put(account.kick, ZERO)
            if world_changes[world] & FRESH:
                _forget(account)


@routine
def _add_body(
    account: Record, body: Record, before: Record, after: Record, gravity: Vec, substep: float, dt: float
) -> None:
    kinetic, force = _kinetic(body, after), add_scaled(vec(before.force), gravity, body.mass)
    work = dot(force, sub(_lagging(after, substep), _lagging(before, substep)))
    account.gain += kinetic - _kinetic(body, before) - work
    account.kinetic += kinetic
    account.mass += body.mass
    account.angular_velocity = max(
        account.angular_velocity, dot(vec(after.angular_velocity), vec(after.angular_velocity))
    )
    account.driven |= vec(before.torque) != ZERO
    account.held |= body.damping > 0.0
    account.lossy |= body.damping + body.angular_damping > 0.0
    change = scale(sub(vec(after.velocity), vec(before.velocity)), body.mass)
    put(account.kick, add(vec(account.kick), add_scaled(change, force, -dt)))
    put(account.momentum, add_scaled(vec(account.momentum), vec(after.velocity), body.mass))


@routine
def _settle(account: Record, floating: bool, substep: float, dt: float) -> tuple[Vec, Vec, float]:
    """A tree's velocity as a whole, what that should be, and the shard to keep of the rest of its motion."""
    drift = scale(vec(account.momentum), 1.0 / account.mass) if floating else ZERO
    own = account.kinetic - 0.5 * account.mass * dot(drift, drift)
    if account.driven or account.angular_velocity * substep * substep < _BRISK * _BRISK or not own > 0.0:
        _forget(account)
        return drift, drift, 1.0
    kick = vec(account.kick) if floating and not account.held else ZERO
    stray = ZERO if account.held else add(vec(account.stray), kick)
    gain = account.gain - dot(kick, add_scaled(drift, kick, -0.5 / account.mass))
    surplus = account.surplus + min(gain, _MOST_ERROR * account.angular_velocity * substep * dt * own)
    account.peak = max(account.peak, min(own, own - surplus))
    surplus = max(surplus, 0.0 if account.lossy else -_CREDIT * account.peak)
    account.mended = max(surplus, 0.5 * dot(stray, stray) / (account.mass * _SLACK)) > _SLACK * account.peak
    repaid = min(max(surplus, 0.0), own) * account.mended
    account.surplus = surplus - repaid
    put(account.stray, ZERO if account.mended else stray)
    return drift, add_scaled(drift, stray, -1.0 / account.mass), math.sqrt(1.0 - repaid / own)


@kernel
def _close(
    accounts: Array,
    trees: Array,
    scratch: Array,
    before: Array,
    motion: Array,
    bodies: Array,
    kinds: Array,
    joints: Array,
    joint_states: Array,
    topology: Array,
    owners: Array,
    gravity: Array,
    rows: Array,
    substep: float,
    dt: float,
) -> None:
    for index in range(len(rows)):
        row = rows[index]
        if row.impulse > 0.0:
            _note_pull(accounts, trees[row.world], kinds, motion, row.world, owners[row.a], owners[row.b])
    for world in range(len(accounts)):
        tree_of = trees[world]
        for slot in range(len(owners)):
            if tree_of[slot] >= 0:
                account, pull = accounts[world, tree_of[slot]], vec(gravity[world])
                _add_body(account, bodies[world, slot], before[world, slot], motion[world, slot], pull, substep, dt)
        for index in range(len(topology)):
            edge, joint, state = topology[index], joints[world, index], joint_states[world, index]
            servo = joint.max_force > 0.0 and is_servo(joint)
            for slot in (edge.parent, edge.child):
                if tree_of[slot] >= 0 and (servo or not edge.in_tree):
                    accounts[world, tree_of[slot]].driven = 1
            if edge.in_tree and (joint.damping > 0.0 or joint.lower > -math.inf or joint.upper < math.inf):
                accounts[world, tree_of[edge.child]].lossy = 1
            if edge.in_tree and motor_effort(joint, state.target):
                scratch[0] = state
                now, near = scratch[0], state.position + state.velocity * dt
                parent, child = state_of(motion, world, edge.parent), state_of(motion, world, edge.child)
                measure_joint(joint, now, edge.kind, parent, child, near, False)
                travel = now.position - state.position - 0.5 * substep * (now.velocity - state.velocity)
                accounts[world, tree_of[edge.child]].gain -= motor_effort(joint, state.target) * travel
        for tree in range(len(topology)):
            account, root = accounts[world, tree], topology[tree].parent
            if not account.mass:
                continue
            floating = tree_of[root] == tree
            account.driven |= not floating and not _is_still(kinds, motion, world, root)
            drift, due, kept = _settle(account, floating, substep, dt)
            for slot in range(len(owners) if account.mended else 0):
                if tree_of[slot] == tree:
                    body = motion[world, slot]
                    put(body.velocity, add_scaled(due, sub(vec(body.velocity), drift), kept))
                    put(body.angular_velocity, scale(vec(body.angular_velocity), kept))


class Accounts:
    """Call `open` before each step, and `close` after it."""

    def __init__(self, tables: Tables, earlier: "Accounts | None") -> None:
        t = tables
        self.trees: np.ndarray = np.full((t.num_worlds, len(t.owners) + 1), -1)  # the last is the world's own
        self.accounts: np.ndarray = np.zeros(t.joints.shape, ACCOUNT)
        if earlier and earlier.accounts.shape == t.joints.shape:  # or else the joints are new, and every world FRESH
            self.accounts, self.trees[:, : earlier.trees.shape[1]] = earlier.accounts, earlier.trees
        self._motion, self._before = t.motion.view(np.uint8), t.motion.copy()
        self._open = bind(_open, self.accounts, self.trees, t.kinds, t.joint_topology, t.changes, t.world_changes)
        self.close = bind(
            _close, self.accounts, self.trees, np.zeros(1, t.joint_states.dtype), self._before, t.motion, t.bodies,
            t.kinds, t.joints, t.joint_states, t.joint_topology, t.owners, t.gravity,
        )  # fmt: skip

    def open(self) -> None:
        self._open()
        self._before.view(np.uint8)[...] = self._motion
