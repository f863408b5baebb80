"""MJCF models, read into ordinary bodies, parts and joints, and the components of the soft contact law."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym import components as c
from keel_gym import robot_components as r
from keel_gym.compiled.vectors import Vec, from_axis, rotate, scale, sub, unrotate
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError
from keel_gym.files import PathLike
from keel_gym.physics.assets.blueprint import Blueprint, Pose, numbered, upright
from keel_gym.physics.assets.mjcf_compiler import Compiled
from keel_gym.physics.assets.mjcf_geoms import GeomReader, pose_of

_LEAST_MASS, _LEAST_MOMENT = 1e-12, 1e-20
_LEAST_WEIGHT = 1e-30  # stands for MuJoCo's 0, which here means "not given"
_KINDS = {"hinge": c.JointType.HINGE, "slide": c.JointType.SLIDER, "ball": c.JointType.BALL}
_NET_FORCE = 3  # as a contact sensor's `reduce`


def load_mjcf(
    world: World, path: PathLike, name: str = "robot", position: Vec = (0.0, 0.0, 0.0), rotation: Vec = (0.0, 0.0, 0.0)
) -> list[int]:
    """Queue a whole MJCF file, floor and props included, stood upright in our Y-up world. Returns its entities.

    Bodies, joints and geoms are named "name/element", and the others "name/actuator/element", "name/site/element" and
    so on. `position` and `rotation` place the file's world. It needs the `mjcf` extra, and steps on simd. A file that
    MuJoCo cannot compile, or that uses what we do not simulate, raises `PhysicsError` and changes nothing.
    """
    return Mjcf(Path(path), name, upright(position, rotation)).spawn(world)


def conflict_between(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """What keeps two models with these fields of `SolverOptions` out of one scene."""
    for field, value in first.items():
        if value != second[field]:
            return f"their options conflict: {field} is {value} and {second[field]}; give both files the same <option>"
    return None


def _softness(reference: np.ndarray, impedance: np.ndarray) -> list[Any]:
    return [*reference.tolist(), *impedance.tolist()]


def _bounds(limited: bool, bounds: np.ndarray) -> list[float]:
    return bounds.tolist() if limited else [-math.inf, math.inf]


def _motion(kind: str, anchor: Vec, axis: Vec, position: float) -> Pose:
    """Where a hinge or slider at `position` puts its body."""
    if kind != "hinge":
        return Pose(scale(axis, position))
    rotation = from_axis(axis, position)
    return Pose(sub(anchor, rotate(rotation, anchor)), rotation)


class Mjcf(Blueprint):
    def __init__(self, path: Path, name: str, placement: Pose) -> None:
        super().__init__(path, name, "MJCF")
        if not name or "/" in name:
            raise PhysicsError(f'{path}: an MJCF model needs a name without "/", not "{name}"')
        self._file = file = Compiled(path)
        self._model = m = file.model
        self._ids: dict[tuple[str, int], int] = {}
        self._poses = [placement]  # of the bodies, at qpos0
        for body in range(1, m.nbody):
            self._poses.append(self._poses[m.body_parentid[body]] @ pose_of(m.body_pos[body], m.body_quat[body]))
        self._statics = {0, *np.flatnonzero(m.body_mocapid >= 0).tolist()}
        grounds = [geom for geom in range(m.ngeom) if file.word("Geom", m.geom_type[geom]) in ("plane", "hfield")]
        for geom in grounds:
            if m.body_dofnum[m.body_weldid[m.geom_bodyid[geom]]]:
                raise file.refusal("geom", geom, "a height field on a moving body")
            self._statics.add(int(m.geom_bodyid[geom]))
        for body in range(m.nbody):
            self._add_body(body)
        self.options = self._options()
        self.entities[0][1].append(self.options)
        for body in range(1, m.nbody):
            self._add_joints(body)
        if "equality" not in file.disabled:
            for equality in np.flatnonzero(m.eq_active0).tolist():
                self._add_equality(equality)
        self._add_geoms()
        for add, count in (
            (self._add_pair, 0 if "contact" in file.disabled else m.npair),
            (self._add_exclusion, m.nexclude),
            (self._add_tendon, m.ntendon),
            (self._add_actuator, m.nactuator),
            (self._add_site, m.nsite),
            (self._add_sensor, m.nsensor),
            (self._add_keyframe, m.nkey),
        ):
            for index in range(count):
                add(index)

    def check(self, world: World) -> None:
        super().check(world)
        self.check_options(world, [])

    def check_options(self, world: World, beside: list["Mjcf"]) -> None:
        """Raise if they differ from those of a model in the world, or of one that is about to join it."""
        last, path, options = world.schedule.resources.get(Mjcf, (0, None, None))
        others = {str(path): options} if world.store.is_pending(last) else {}
        others |= {str(each.path): vars(each.options) for each in beside}
        for entity in world.query(r.SolverOptions).entities():
            others[world.store.describe(entity)] = world.get(entity, r.SolverOptions)
        for other, options in others.items():
            if problem := conflict_between(vars(self.options), options):
                raise PhysicsError(f"{self.path} cannot join {other}: {problem}")

    def spawn(self, world: World) -> list[int]:
        entities = super().spawn(world)
        world.schedule.resources[Mjcf] = entities[0], self.path, vars(self.options)  # no query finds it until a flush
        return entities

    def _add(self, element: str, index: int, *components: Any) -> int:
        """A body, joint or geom goes by its plain name while that is free."""
        name = self._file.name(element, index)
        if not name or element not in ("body", "joint", "geom") or name in self._names:
            name = f"{element}/{name or f'#{index}'}"
        entity = self._ids[element, index] = self.add(name, *components)
        return entity

    def _components(self, element: str, index: int) -> list[Any]:
        return self.entities[self._ids[element, index] - 1][1]

    def _options(self) -> r.SolverOptions:
        file, options = self._file, self._model.opt
        x, y, z = (options.gravity * ("gravity" not in file.disabled)).tolist()
        return r.SolverOptions(
            timestep=options.timestep,
            integrator=int(r.Integrator[file.word("Integrator", options.integrator).upper()]),
            elliptic=file.word("Cone", options.cone) == "elliptic",
            impedance_ratio=options.impratio,
            implicit_damping="eulerdamp" not in file.disabled,
            safe_time_constant="refsafe" not in file.disabled,
            parents_collide="filterparent" in file.disabled,
            multiple_contacts="multiccd" not in file.disabled,
            **numbered("gravity_", "xyz", (x, z, 0.0 - y)),
        )

    def _add_body(self, body: int) -> None:
        m = self._model
        frame = pose_of(m.body_ipos[body], m.body_iquat[body])
        axes = frame.matrix()
        tensor = axes * np.maximum(m.body_inertia[body], _LEAST_MOMENT) @ axes.T
        kind = c.BodyType.STATIC if body in self._statics else c.BodyType.DYNAMIC
        weights = np.maximum(m.body_invweight0[body], _LEAST_WEIGHT).tolist()
        self._add(
            "body",
            body,
            self._poses[body].transform(),
            c.RigidBody3D(mass=max(float(m.body_mass[body]), _LEAST_MASS), body_type=kind),
            c.CenterOfMass(*frame.position),
            c.Inertia3D(*tensor[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]].tolist()),
            c.RobotLink(),
            r.SoftBody(weights[0], weights[1], gravity_compensation=float(m.body_gravcomp[body])),
            *([r.Mocap()] if m.body_mocapid[body] >= 0 else []),
        )

    def _end(self, body: int) -> tuple[int, Pose]:
        """A body as a joint's parent, and where it lies in that parent's frame."""
        return (self._ids["body", body], Pose()) if body else (0, self._poses[0])

    def _add_joints(self, body: int) -> None:
        file, m, child = self._file, self._model, self._ids["body", body]
        joints = range(m.body_jntadr[body], m.body_jntadr[body] + m.body_jntnum[body])
        kinds = {joint: file.word("Joint", m.jnt_type[joint]) for joint in joints}
        if "free" in kinds.values():
            soft, dof = self._components("body", body)[-1], m.jnt_dofadr[joints[0]]
            soft.armature, soft.damping = m.dof_armature[dof], m.dof_damping[dof] * ("damper" not in file.disabled)
            self._add("joint", joints[0], r.FreeJoint(child))
            return
        # MuJoCo moves a body by qpos - ref. Each joint's move by -ref goes into the rest pose, ahead of the joints
        # before it, whose anchors and axes it then carries along.
        folded, frames = Pose(), {}
        for joint in reversed(joints):
            anchor, axis = tuple(m.jnt_pos[joint].tolist()), tuple(m.jnt_axis[joint].tolist())
            frames[joint] = folded.inverse().point(anchor), unrotate(folded.rotation, axis)
            if kinds[joint] != "ball":
                folded = _motion(kinds[joint], anchor, axis, -float(m.qpos0[m.jnt_qposadr[joint]])) @ folded
        parent, base = self._end(m.body_parentid[body])
        rest = base @ pose_of(m.body_pos[body], m.body_quat[body]) @ folded
        turned = numbered("rest_rot_", "xyz", rest.fields()[3:])
        if not joints and body not in self._statics:
            self.add(None, c.Joint3D(c.JointType.FIXED, parent, child, **numbered("parent_", "xyz", rest[0]), **turned))
        for joint in joints:
            anchor, axis = frames[joint]
            frame = numbered("child_", "xyz", anchor)
            if joint == joints[0]:
                frame |= turned | numbered("parent_", "xyz", rest.point(anchor))
                axis = rotate(rest.rotation, axis)
            frame |= numbered("axis_", "xyz", axis)
            self._add_joint(joint, c.Joint3D(_KINDS[kinds[joint]], parent, child, stacked=joint != joints[0], **frame))

    def _add_joint(self, index: int, joint: c.Joint3D) -> None:
        m, disabled = self._model, self._file.disabled
        dof, place = m.jnt_dofadr[index], m.jnt_qposadr[index]
        joint.armature, joint.damping = float(m.dof_armature[dof]), m.dof_damping[dof] * ("damper" not in disabled)
        efforts = _bounds(m.jnt_actfrclimited[index], m.jnt_actfrcrange[index])
        components: list[Any] = [joint, r.SoftJoint(float(m.dof_invweight0[dof]), *efforts)]
        if joint.joint_type != c.JointType.BALL:
            joint.position, joint.rest_length = float(m.qpos0[place]), float(m.qpos_spring[place])
            joint.stiffness = m.jnt_stiffness[index] * ("spring" not in disabled)
            joint.friction = m.dof_frictionloss[dof] * ("frictionloss" not in disabled)
            joint.lower, joint.upper = _bounds(m.jnt_limited[index] and "limit" not in disabled, m.jnt_range[index])
            components += [
                r.SoftLimit(*_softness(m.jnt_solref[index], m.jnt_solimp[index]), *m.jnt_margin[index, None].tolist()),
                r.SoftFriction(*_softness(m.dof_solref[dof], m.dof_solimp[dof])),
            ]
        self._add("joint", index, *components)

    def _add_equality(self, index: int) -> None:
        file, m = self._file, self._model
        kind, data, ends = file.word("Eq", m.eq_type[index]), m.eq_data[index], (m.eq_obj1id[index], m.eq_obj2id[index])
        softness = r.SoftEquality(*_softness(m.eq_solref[index], m.eq_solimp[index]))
        if kind == "joint":
            components = self._components("joint", ends[0])
            follower = components[0]
            if ends[1] < 0 or data[2:5].any() or follower.mimic:
                raise file.refusal("equality", index, "a joint coupling that is not one linear tie to one other joint")
            leader = self._components("joint", ends[1])[0]
            follower.mimic, follower.mimic_ratio = self._ids["joint", ends[1]], float(data[1])
            follower.mimic_offset = float(follower.position + data[0] - data[1] * leader.position)
            components.append(softness)
        elif kind == "connect":
            sides = list(zip(ends, (data[:3], data[3:6])))
            if file.word("Obj", m.eq_objtype[index]) == "site":
                sides = [(m.site_bodyid[site], m.site_pos[site]) for site in ends]
            hung = {joint.child for joint in self.components(c.Joint3D)}
            (first, near), (second, far) = sorted(sides, key=lambda side: self._ids["body", side[0]] in hung)
            if self._ids["body", second] not in hung:
                raise file.refusal(
                    "equality", index, "a connect with no end that hangs from a joint (try a ball joint)"
                )
            parent, base = self._end(first)
            anchors = numbered("parent_", "xyz", base.point(near)) | numbered("child_", "xyz", far)
            self._add(
                "equality", index, c.Joint3D(c.JointType.BALL, parent, self._ids["body", second], **anchors), softness
            )
        else:
            raise file.refusal("equality", index, f"a {kind} constraint")

    def _add_geoms(self) -> None:
        file, m = self._file, self._model
        filters = np.stack([m.geom_contype, m.geom_conaffinity], 1).astype(np.uint32) * ("contact" not in file.disabled)
        needed = (filters[:, 0] | filters[:, 1]) != 0
        needed[m.pair_geom1] = needed[m.pair_geom2] = True
        for kind, index in zip([*m.sensor_objtype, *m.sensor_reftype], [*m.sensor_objid, *m.sensor_refid]):
            if file.word("Obj", kind) == "geom":
                needed[index] = True
        reader = GeomReader(file, self, needed)
        for body in range(m.nbody):
            for geom, pose, collider, color in reader.parts(body):
                components = [pose.transform(), collider, c.Part(self._ids["body", body]), color]
                collider.restitution, collider.category_bits, collider.mask_bits = 0.0, 0, 0
                if geom is None:
                    self.add(None, *components)
                    continue
                collider.category_bits, collider.mask_bits = filters[geom].tolist()
                collider.friction, torsional, rolling = m.geom_friction[geom].tolist()
                values = [m.geom_margin[geom], m.geom_gap[geom], int(m.geom_condim[geom]), torsional, rolling]
                values = _softness(m.geom_solref[geom], m.geom_solimp[geom]) + values + [int(m.geom_priority[geom])]
                self._add("geom", geom, *components, *([r.SoftContact(*values)] if needed[geom] else []))

    def _add_pair(self, index: int) -> None:
        m = self._model
        pair = r.ContactPair(*_softness(m.pair_solref[index], m.pair_solimp[index]))
        pair.a, pair.b = self._ids["geom", m.pair_geom1[index]], self._ids["geom", m.pair_geom2[index]]
        pair.margin, pair.gap, pair.dimensions = m.pair_margin[index], m.pair_gap[index], int(m.pair_dim[index])
        pair.friction, pair.second_friction, pair.torsional_friction = m.pair_friction[index, :3]
        pair.rolling_friction, pair.second_rolling_friction = m.pair_friction[index, 3:]
        self._add("pair", index, pair)

    def _add_exclusion(self, index: int) -> None:
        first, second = divmod(int(self._model.exclude_signature[index]), 1 << 16)
        self._add("exclude", index, r.Exclusion(self._ids["body", first], self._ids["body", second]))

    def _add_tendon(self, index: int) -> None:
        m, tendon = self._model, self._add("tendon", index, r.Tendon())
        for term in range(m.tendon_adr[index], m.tendon_adr[index] + m.tendon_num[index]):
            self.add(None, r.TendonTerm(tendon, self._ids["joint", m.wrap_objid[term]], float(m.wrap_prm[term])))

    def _add_actuator(self, index: int) -> None:
        file, m = self._file, self._model
        gear, target = float(m.actuator_gear[index, 0]), m.actuator_trnid[index, 0]
        gain = m.actuator_gainprm[index, :3].copy()
        if file.word("Gain", m.actuator_gaintype[index]) == "fixed":
            gain[1:] = 0.0
        bias = m.actuator_biasprm[index, :3] * (file.word("Bias", m.actuator_biastype[index]) == "affine")
        forces = _bounds(m.actuator_forcelimited[index], m.actuator_forcerange[index])
        group = int(m.actuator_group[index])
        if "actuation" in file.disabled or (group >= 0 and m.opt.disableactuator >> group & 1):
            forces = [0.0, 0.0]
        controls = _bounds(
            m.actuator_ctrllimited[index] and "clampctrl" not in file.disabled, m.actuator_ctrlrange[index]
        )
        actuator = r.Actuator(0, gear, *gain.tolist(), *bias.tolist(), *controls, *forces)
        self._add("actuator", index, actuator, r.ActuatorState())
        if file.word("Trn", m.actuator_trntype[index]) == "tendon":
            actuator.target = self._ids["tendon", target]
        else:
            actuator.target, joint = self._ids["joint", target], self._components("joint", target)[0]
            joint.armature += gear**2 * m.actuator_armature[index]
            joint.damping += gear**2 * m.actuator_damping[index] * ("damper" not in file.disabled)

    def _site(self, body: int, position: np.ndarray, quaternion: np.ndarray) -> r.Site:
        return r.Site(self._ids["body", body], *pose_of(position, quaternion).fields())

    def _add_site(self, index: int) -> None:
        m = self._model
        self._add("site", index, self._site(m.site_bodyid[index], m.site_pos[index], m.site_quat[index]))

    def _frame(self, element: str, index: int) -> int | None:
        """The site that a sensor's object stands for; None if it has none."""
        m = self._model
        if element in ("site", "unknown"):
            return self._ids.get((element, index), 0)
        if element == "geom":
            return self.add(None, self._site(m.geom_bodyid[index], m.geom_pos[index], m.geom_quat[index]))
        if element == "body":
            return self.add(None, self._site(index, m.body_ipos[index], m.body_iquat[index]))
        return self.add(None, r.Site(self._ids["body", index])) if element == "xbody" else None

    def _add_sensor(self, index: int) -> None:
        file, m = self._file, self._model
        word = file.word("Sensor", m.sensor_type[index]).upper()
        kind = r.SensorType.__members__.get(word, r.SensorType.UNSUPPORTED)
        elements = file.word("Obj", m.sensor_objtype[index]), file.word("Obj", m.sensor_reftype[index])
        ends = list(zip(elements, (int(m.sensor_objid[index]), int(m.sensor_refid[index]))))
        supported = kind and not m.sensor_delay[index] and not m.sensor_interval[index, 0]
        if kind == r.SensorType.CONTACT:
            bits, reduction, count = m.sensor_intprm[index]
            data = {file.word("ConDataField", bit) for bit in range(32) if bits >> bit & 1}
            offered = {"found", "force" if reduction == _NET_FORCE else "normal"}
            supported = supported and count == 1 and data <= offered and "site" not in elements
        if r.SensorType.FRAMEPOS <= kind <= r.SensorType.TORQUE:
            target, reference = (self._frame(*end) for end in ends)
        else:
            target, reference = (self._ids.get((element.removeprefix("x"), each), 0) for element, each in ends)
        if not supported or target is None or reference is None:
            self._add("sensor", index, r.RobotSensor())
            return
        sensor = r.RobotSensor(kind, target, reference, float(m.sensor_cutoff[index]) or math.inf)
        if kind == r.SensorType.CONTACT:
            sensor.target_subtree, sensor.reference_subtree = (element == "xbody" for element in elements)
            sensor.reads_found, sensor.reads_force, sensor.reads_normal = (
                name in data for name in ("found", "force", "normal")
            )
        field = [r.MagneticField(*m.opt.magnetic.tolist())] if kind == r.SensorType.MAGNETOMETER else []
        self._add("sensor", index, sensor, *field)

    def _add_keyframe(self, index: int) -> None:
        m = self._model
        keyframe = self._add("key", index, r.Keyframe(float(m.key_time[index])))
        for field, table in zip(r.KeyField, (m.key_qpos, m.key_qvel, m.key_ctrl, m.key_mpos, m.key_mquat)):
            for place in np.flatnonzero(table[index]).tolist():
                self.add(None, r.KeyValue(keyframe, field, place, float(table[index, place])))
