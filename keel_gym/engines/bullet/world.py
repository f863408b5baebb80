"""One world inside a shared client: building it, and following the bridge's changes."""

import operator
from collections import Counter
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import IDENTITY, ZERO, Quat, Vec, length
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.assembly import (
    IMMOVABLE_MASS,
    MAX_LINKS,
    Assembly,
    Link,
    Plan,
    child_link,
    form_of,
    is_plain,
    static_pose,
    with_ends,
)
from keel_gym.engines.bullet.client import Client, End, bullet
from keel_gym.engines.bullet.drives import needs_of
from keel_gym.engines.bullet.springs import Spring
from keel_gym.engines.bullet.tuning import half_thickness, inverse_mass_bound, passive_rate
from keel_gym.engines.filters import collision_filter
from keel_gym.engines.protocol import (
    DYNAMIC,
    FRESH,
    JOINT_STATE,
    JOINTS_CHANGED,
    KINEMATIC,
    MOTION,
    MOVED,
    NEW,
    NO_SHAPE,
    RESHAPED,
    SPRING,
    STATIC,
    TOP_SPEED,
    VELOCITY,
)

_FEW_STATIC = 16


class BulletWorld:
    """`shard` holds the tables, and their bytes under `raw`."""

    def __init__(self, shard: Any, index: int, client: Client) -> None:
        self.shard, self.index, self.client = shard, index, client
        self.bit = client.free_bits.pop()
        client.worlds.append(self)
        self.assemblies: dict[Any, Assembly] = {}
        self.bodies: dict[int, Any] = {}
        self.shapes: dict[int, Any] = {}
        self.ends_of_shape: dict[int, list[End]] = {}
        self.end_of_body: dict[int, End] = {}
        self.joints: list[Any] = []
        self.sensed_pairs: list[tuple[int, int]] = []
        # Dynamic bodies as (id, link, the offset of their motion row, their mass if only constant forces and contacts
        # move them), and what needs attention in each tick.
        self.movers: list[tuple[int, int, int, float]] = []
        self.chains: list[tuple[int, list[int], list[int]]] = []
        self.tended: list[tuple[Assembly, int, int]] = []
        self.kinematic: list[Assembly] = []
        self.motorised: list[Assembly] = []
        self.springs: list[Spring] = []
        self.swept: list[tuple[Assembly, float, float]] = []  # with half its thickness, and its reach
        self.balled: list[Assembly] = []
        self._joint_bytes = b""
        self._equipped: Any = None
        self.needs_care = False
        self._built: Any = None
        self._bare = False  # whether there is one static shape, and no multibody

    def leave(self) -> None:
        for key in list(self.assemblies):
            self._remove(key)
        self.client.worlds.remove(self)
        self.client.free_bits.append(self.bit)

    def row(self, slot: int) -> int:
        return self.index * self.shard.slots + slot

    def motion(self, slot: int) -> Any:
        return rows.read_motion(self.shard.raw.motion, self.row(slot))

    def joint_offset(self, joint: int) -> int:
        return (self.index * len(self.shard.topology) + joint) * JOINT_STATE.itemsize

    def start_joints(self, substep: float) -> None:
        """Begin a tick. A motor's fields change without notice."""
        self._read_joints()
        if self._equipped != (self._joint_bytes, substep):
            self._equipped = self._joint_bytes, substep
            for assembly in self.motorised:
                if self._equip(assembly):
                    assembly.drives.pose([self._joint_state(joint).velocity for _, joint in assembly.drivable])
                own = [joint for _, joint in assembly.drivable]
                table = self.shard.tables.joints[self.index, own]
                assembly.drives.configure([self.joints[joint] for joint in own], table, substep)
        for assembly, offsets in zip(self.motorised, self._drive_offsets):
            assembly.drives.start(self.shard.raw.joint_states, offsets)

    def finish_joints(self) -> None:
        """Write every joint's state."""
        for assembly in self.motorised:
            assembly.drives.finish()
        for spring in self.springs:
            spring.finish()
        for assembly in self.balled:
            for index, link in assembly.balls:
                rotation, angular_velocity = assembly.ball_state(index, link)
                state = *self._joint_state(link.joint)[:-2], *rotation, *angular_velocity
                rows.write_joint_state(self.shard.raw.joint_states, self.joint_offset(link.joint), *state)

    def _read_joints(self) -> None:
        now = self.shard.tables.joints[self.index].tobytes()
        if now != self._joint_bytes:
            self._joint_bytes, self.joints = now, [rows.read_joint(now, row) for row in range(len(self.shard.topology))]

    def _joint_state(self, joint: int) -> Any:
        return rows.read_joint_state(self.shard.raw.joint_states, self.index * len(self.shard.topology) + joint)

    def _inverse_mass(self, joint: int) -> float:
        kind, parent, child = self.shard.topology[joint][:3]
        moves = parent >= 0 and self.shard.tables.kinds[self.index, parent] == DYNAMIC
        return inverse_mass_bound(kind, self.joints[joint], self.bodies[parent] if moves else None, self.bodies[child])

    def _equip(self, assembly: Assembly) -> bool:
        shard, own = self.shard, [joint for _, joint in assembly.drivable]
        mimics = [own.index(shard.mimics[joint]) if shard.mimics[joint] >= 0 else -1 for joint in own]
        nominal = shard.tables.tuning.joint_rates
        rates = [(nominal[joint], passive_rate(self.joints[joint], self._inverse_mass(joint))) for joint in own]
        return assembly.equip(needs_of([self.joints[joint] for joint in own], mimics, rates, shard.substep))

    def sync(self, world_change: int) -> None:
        tables, fresh = self.shard.tables, bool(world_change & FRESH) or self._built is None
        changes = tables.changes[self.index].tolist()
        turnover, revision = self.client.turnover, self._built and self._built[0]
        if fresh:
            self._drop_if_blown()
            changes = [MOVED | VELOCITY | RESHAPED] * len(changes)
        self._read_joints()
        rebuilt: set[Assembly] = set()
        if world_change & JOINTS_CHANGED or any(change & (RESHAPED | NEW) for change in changes):
            rebuilt = self._rebuild(changes)
        moved, turned = [], []
        for assembly in self.assemblies.values():
            root = assembly.plan.root
            change = changes[root] if root >= 0 else 0
            for link, slot in assembly.bodies:
                change |= changes[slot] | (MOVED if link >= 0 and changes[slot] else 0)
            if assembly.plan.kind == KINEMATIC and not fresh and assembly not in rebuilt:
                # Each tick places it anyway, and a written velocity has to drag its links along.
                change = MOVED if any(changes[slot] for _, slot in assembly.bodies[1:]) else 0
            if change & (MOVED | NEW) or assembly in rebuilt:
                if assembly.plan.rigid and assembly.plan.kind == DYNAMIC and assembly.used:
                    before = bullet.getBasePositionAndOrientation(assembly.id, self.client.id)[1]
                    alike = abs(sum(map(operator.mul, before, self.motion(root).orientation))) > 1.0 - 1e-14
                    turned += [assembly] if fresh or assembly in rebuilt or not alike else []
                self._place(assembly)
                moved.append(assembly)
            elif change & VELOCITY:
                motion = self.motion(root)
                bullet.resetBaseVelocity(assembly.id, motion.velocity, motion.angular_velocity, self.client.id)
        self._renew_stale(turned)
        for spring in self.springs:
            if any(changes[slot] for slot in spring.ends if slot >= 0):
                spring.impulse, spring.velocity = 0.0 if fresh else spring.impulse, None
        # Building drops the cached contacts of whichever bodies need a new pair rule, and that depends on the
        # client's past. Within one layout, as in an env, dropping them all keeps the world's future its own.
        upheaval = self.client.turnover != turnover and tables.tuning.serial == revision
        for key in self.assemblies if upheaval else [_key(assembly.plan) for assembly in moved]:
            self._refresh(self.assemblies[key])

    def _refresh(self, assembly: Assembly) -> None:
        """Setting a filter drops a collider's cached contacts and puts it last in the solver's order."""
        assembly.used = True
        for link, slot in assembly.shapes:
            shape = self.shapes[slot]
            bits = 0 if shape.sensor or not shape.mask or not shape.category else 1 << self.bit
            bullet.setCollisionFilterGroupMask(assembly.id, link, bits, bits, self.client.id)

    def _pose(self, plan: Plan) -> tuple[tuple[Vec, Quat], Vec, Vec]:
        if plan.root < 0:
            return (ZERO, IDENTITY), ZERO, ZERO
        motion, form = self.motion(plan.root), plan.links[0].form
        if plan.kind == STATIC and form:
            return static_pose(motion, self.shapes[form.slot]), ZERO, ZERO
        return (motion.position, motion.orientation), motion.velocity, motion.angular_velocity

    def _place(self, assembly: Assembly) -> None:
        assembly.place(*self._pose(assembly.plan))
        assembly.pose_joints(
            {link.joint: self._joint_state(link.joint) for link in assembly.plan.links if link.joint >= 0}
        )

    def _renew_stale(self, turned: list[Assembly]) -> None:
        """A turned rigid body keeps its old world inertia for one substep, and only a new body mends that.

        That is slow, and makes no difference unless something can turn the body at once.
        """
        stale = [assembly for assembly in turned if self._may_turn(assembly)]
        for assembly in stale:
            self._discard(assembly)
            self._place(self._create(assembly.plan))
        if stale:
            self._index([self.assemblies[_key(assembly.plan)] for assembly in stale])

    def _may_turn(self, assembly: Assembly) -> bool:
        slot, client = assembly.plan.root, self.client
        if self.springs or self.motion(slot).torque != ZERO or not assembly.damps_natively(self.bodies[slot]):
            return True
        nearby = bullet.getOverlappingObjects(*bullet.getAABB(assembly.id, -1, client.id), client.id) or ()
        return any(end[0] != assembly.id and client.ends.get(end, (-1,))[0] == self.index for end in nearby)

    def _drop_if_blown(self) -> None:
        """A body that has once held NaN, or flown too far, stays broken inside pybullet."""
        for body, link, *_ in self.movers:
            state = (
                bullet.getBaseVelocity(body, self.client.id)
                if link < 0
                else bullet.getLinkState(body, link, 1, physicsClientId=self.client.id)[6:]
            )
            if not sum(map(abs, state[0] + state[1])) < TOP_SPEED:
                for key in list(self.assemblies):
                    self._remove(key)
                self._built = None
                return

    def _rebuild(self, changes: list[int]) -> set[Assembly]:
        """Bring geometry, masses, materials and filters up to date. Returns the assemblies that need placing."""
        shard, index = self.shard, self.index
        tables = shard.tables
        frames = [joint[joint._fields.index("lower") :] for joint in self.joints]
        now = (
            tables.tuning.serial,
            *(table[index].tobytes() for table in (tables.kinds, tables.bodies, tables.shapes)),
            frames,
        )
        if now == self._built:
            return set()
        self._built, kinds = now, tables.kinds[index].tolist()
        refiltered = set()
        for slot, owner in enumerate(shard.owners):
            if changes[owner] & (RESHAPED | NEW) or changes[slot] & NEW:
                before, shape = self.shapes.pop(slot, None), rows.read_shape(tables.shapes[index, slot].tobytes(), 0)
                self.bodies[slot] = rows.read_body(tables.bodies[index, slot].tobytes(), 0)
                if shape.kind != NO_SHAPE:
                    self.shapes[slot] = shape
                    if before is None or before[:5] != shape[:5]:
                        refiltered.add(slot)
        plans = {_key(plan): plan for plan in self._plans(kinds, changes)}
        was_bare, statics = self._bare, sum(plan.kind == STATIC for plan in plans.values())
        self._bare = statics == 1 and all(plan.rigid for plan in plans.values())
        for key, assembly in list(self.assemblies.items()):
            if plans.get(key) != assembly.plan:
                self._remove(key)
        touched, unfiltered = set(), []
        for key, plan in plans.items():
            if key not in self.assemblies:
                unfiltered.append(self._create(plan))
                touched.add(self.assemblies[key])
            elif plan.root < 0 or changes[plan.root] or len(plan.links) > 1 or was_bare != self._bare:
                assembly = self.assemblies[key]
                if any(slot in refiltered for _, slot in assembly.shapes):
                    unfiltered.append(assembly)
                    touched.add(assembly)
                if self._configure(assembly) and plan.rigid:
                    touched.add(assembly)
        self.assemblies = {key: self.assemblies[key] for key in plans}
        self._index(unfiltered)
        return touched

    def _plans(self, kinds: list[int], changes: list[int]) -> list[Plan]:
        shard = self.shard
        below, hung = shard.forest.children_of, shard.forest.parent_of

        def has_room(root: int) -> bool:
            """Whether a tree could take three links for each of its shapes."""
            bodies = [body for body in shard.forest.subtree(root) if body >= 0]
            return (
                sum(1 + len(shard.forest.joints_of.get(body, ())) + 3 * len(shapes_of(body)) for body in bodies)
                <= MAX_LINKS
            )

        def shapes_of(slot: int) -> list[int]:
            found = []
            while slot >= 0:
                found += [slot] if slot in self.shapes else []
                slot = shard.next_part[slot]
            return found

        def grow(links: list[Link], link: Link, slot: int) -> tuple[Link, ...]:
            """Append a body's link and all below it, depth first, which is how pybullet numbers them."""
            here = len(links) - 1
            forms = [form_of(each, self.shapes[each], link.center) for each in shapes_of(link.body)]
            if forms and kinds[link.body] == DYNAMIC and (link.joint >= 0 or slot not in below):
                solid = [form for form in forms if not self.shapes[form.slot].sensor and self.shapes[form.slot].mask]
                pieces = [piece for form in forms for piece in (with_ends(form, link) if form in solid else [form])]
                forms = pieces if pieces != forms and has_room(shard.forest.root_of(slot)) else forms
            links.append(link._replace(form=forms[0] if forms else None))
            links += [Link(-1, form, here) for form in forms[1:]]
            for child in below.get(slot, ()):
                above, center, stack = here, link.center, shard.forest.joints_of[child]
                for joint in stack:
                    body = child if joint == stack[-1] else -1
                    made = child_link(body, joint, shard.topology[joint][0], self.joints[joint], above, center)
                    if body < 0:
                        above, center = len(links) - 1, made.center
                        links.append(made)
                grow(links, made, child)
            return tuple(links)

        plans = [Plan(-1, STATIC, False, grow([], Link(-1, None), -1))] if -1 in below else []
        for slot, kind in enumerate(kinds):
            if kind == STATIC:
                for each in shapes_of(slot):
                    form = form_of(each, self.shapes[each])._replace(offset=ZERO, rotation=IDENTITY)
                    # Only as a multibody has a mesh its seams smoothed.
                    plans.append(Plan(slot, STATIC, not form.concave, (Link(-1, form),)))
                if slot in below:
                    plans.append(Plan(slot, STATIC, False, grow([], Link(-1, None), slot)))
            elif kind in (DYNAMIC, KINEMATIC) and slot not in hung:
                known = self.assemblies.get((slot, slot))
                if known and not changes[slot] & (RESHAPED | NEW) and not shard.topology:
                    plans.append(known.plan)
                    continue
                links = grow([], Link(slot, None), slot)
                lone = kind == DYNAMIC and len(links) == 1 and links[0].form
                rigid = bool(lone and is_plain(self.bodies[slot], self.shapes[shapes_of(slot)[0]]))
                plans.append(Plan(slot, kind, rigid, links))
        return plans

    def _create(self, plan: Plan) -> Assembly:
        mass = 0.0 if plan.kind == STATIC else IMMOVABLE_MASS if plan.kind == KINEMATIC else self.bodies[plan.root].mass
        assembly = Assembly(self.client, plan, self.shard.tables.geometry, self._pose(plan)[0], mass)
        self.assemblies[_key(plan)] = assembly
        self.client.turnover += 1
        self._configure(assembly)
        if assembly.drivable:
            # At once: pybullet sorts constraints unstably, and only those made together keep an order of their own.
            self._equip(assembly)
        for link, slot in assembly.shapes:
            self.ends_of_shape.setdefault(slot, []).append((assembly.id, link))
            self.client.ends[assembly.id, link] = self.index, slot
        self.end_of_body.update((slot, (assembly.id, link)) for link, slot in assembly.bodies)
        return assembly

    def _configure(self, assembly: Assembly) -> bool:
        return assembly.configure(
            [self.bodies[slot] for _, slot in assembly.bodies],
            [(self.shapes[slot].friction, self.shapes[slot].restitution) for _, slot in assembly.shapes],
            self._bare,
        )

    def _remove(self, key: Any) -> None:
        self._discard(self.assemblies.pop(key))

    def _discard(self, assembly: Assembly) -> None:
        for link, slot in assembly.shapes:
            del self.client.ends[assembly.id, link]
            self.ends_of_shape.pop(slot, None)
        for _, slot in assembly.bodies:
            del self.end_of_body[slot]
        assembly.remove()

    def meets(self, slot: int, others: np.ndarray) -> np.ndarray:
        """Which of `others` a shape may touch."""
        return collision_filter(self.shard.tables, self.index, slot, others).passes()

    def _index(self, unfiltered: list[Assembly]) -> None:
        """Rule out the pairs that must not collide, and list what each tick has to do."""
        client, tables = self.client, self.shard.tables
        present = np.array(sorted(self.shapes), np.int64)
        sensors = tables.shapes["sensor"][self.index, present] != 0
        solid = present[~sensors & (tables.shapes["mask"][self.index, present] != 0)]
        static = tables.kinds[self.index, tables.owners[solid]] == STATIC
        for assembly in unfiltered:
            for link, slot in assembly.shapes:
                if slot in solid:
                    # Two static shapes exert nothing on each other, so a rule only saves time, and only among few.
                    many = assembly.plan.kind == STATIC and np.count_nonzero(static) > _FEW_STATIC
                    others = solid[~static] if many else solid
                    for other in others[~self.meets(slot, others)].tolist():
                        for end in self.ends_of_shape[other]:
                            if end != (assembly.id, link):
                                client.set_rule((assembly.id, link), end, False)
            for pair in client.ruled_pairs(assembly.id):
                (world_a, a), (world_b, b) = (client.ends.get(end, (-1, -1)) for end in pair)
                ours = world_a == world_b == self.index and a in solid and b in solid
                client.set_rule(*pair, bool(ours and self.meets(a, np.array([b]))[0]))
        self.sensed_pairs = [
            (sensor, other)
            for sensor in present[sensors].tolist()
            for other in present[self.meets(sensor, present) & (~sensors | (present > sensor))].tolist()
        ]
        self.movers, self.chains, self.tended, self.kinematic, self.motorised = [], [], [], [], []
        for assembly in self.assemblies.values():
            driven = assembly.plan.kind == KINEMATIC
            self.kinematic += [assembly] if driven else []
            self.motorised += [assembly] if assembly.drivable else []
            dynamic = assembly.bodies[driven:]
            for link, slot in dynamic:
                body = self.bodies[slot]
                coasts = assembly.plan.rigid and not body.damping and not self.shard.topology
                self.movers.append((assembly.id, link, self.row(slot) * MOTION.itemsize, body.mass * coasts))
                damped = (body.damping or body.angular_damping) and not assembly.damps_natively(body)
                if damped or assembly.tumbles(body):
                    self.tended.append((assembly, link, slot))
            hanging = [(link, self.row(slot) * MOTION.itemsize) for link, slot in dynamic if link >= 0]
            if hanging:
                self.chains.append((assembly.id, [link for link, _ in hanging], [offset for _, offset in hanging]))
        self.balled = [assembly for assembly in self.assemblies.values() if assembly.balls]
        self._drive_offsets = [[self.joint_offset(joint) for _, joint in each.drivable] for each in self.motorised]
        self.swept = []
        for assembly in self.assemblies.values():
            shapes = [self.shapes[slot] for _, slot in assembly.shapes if slot in solid]
            if shapes and assembly.plan.kind == DYNAMIC and len(assembly.bodies) == 1 and not assembly.plan.rigid:
                half = min(half_thickness(shape, tables.geometry) for shape in shapes)
                self.swept.append((assembly, half, max(length(shape.offset) + shape.reach for shape in shapes)))
        self._equipped = None
        self._list_springs()
        self.needs_care = bool(self.tended or self.kinematic or self.motorised or self.springs)

    def _list_springs(self) -> None:
        """Springs on one body each feel the others, so each counts its bodies as that many times lighter."""
        known = {(spring.index, spring.ends): spring for spring in self.springs}
        edges = [(index, edge[1:3]) for index, edge in enumerate(self.shard.topology) if edge[0] == SPRING]
        self.springs = [known.get(edge) or Spring(self, edge[0]) for edge in edges]
        counts = Counter(slot for _, ends in edges for slot in ends if slot in self.end_of_body)
        for spring in self.springs:
            spring.inverse_mass = self._inverse_mass(spring.index) * max(counts[slot] for slot in spring.ends)


def _key(plan: Plan) -> tuple[int, int]:
    """A plan's identity within its world: its root, and for a static one, the shape that it stands for."""
    form = plan.links[0].form
    return plan.root, plan.root if plan.kind != STATIC else -2 - form.slot if form else -1
