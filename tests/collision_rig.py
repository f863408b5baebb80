"""Runs the collision stage alone, on shapes and poses that a test gives it or takes from a MuJoCo model."""

import ctypes
from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from keel_gym.compiled.lanes import ALL_LANES, WIDTH
from keel_gym.engines import protocol as p
from keel_gym.engines import soft_tables as soft
from keel_gym.engines.simd.collision.scene import CollisionScene
from keel_gym.physics.assets.meshes import Meshes, make_height_field, make_mesh

Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_stage = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def shape(kind, size=(0, 0, 0), radius=0.0, **fields):
    row = np.zeros((), p.SHAPE)
    given = {"kind": kind, "size": size, "radius": radius, "rotation": (0, 0, 0, 1), "category": 1, "mask": 1}
    for name, value in (given | {"friction": 0.5} | fields).items():
        row[name] = value
    return row


def sphere(radius, **fields):
    return shape(p.SPHERE, radius=radius, **fields)


def capsule(radius, half, **fields):
    return shape(p.CAPSULE, (0, half, 0), radius, **fields)


def box(*half, **fields):
    return shape(p.BOX, half, **fields)


class Rig:
    """One block of worlds. `shapes` is by slot, or by world and slot; the first `static` slots never move."""

    def __init__(self, shapes, static=0, meshes=None, substep=1 / 240, **tables):
        shapes = np.array(shapes, p.SHAPE, ndmin=2)
        slots = shapes.shape[1]
        self.tables = SimpleNamespace(
            shapes=shapes, owners=np.arange(slots), planar=False, soft=None,
            joint_topology=np.zeros(0, p.JOINT_TOPOLOGY), geometry=(meshes or Meshes()).geometry(),
        )  # fmt: skip
        vars(self.tables).update(tables)
        self.moving = np.arange(slots) >= static if np.ndim(static) == 0 else ~static
        self.substep, self.room = substep, 1
        self.position, self.velocity, self.spin = np.zeros((3, WIDTH, slots, 3))
        self.rotation = np.tile(np.eye(3), (WIDTH, slots, 1, 1))
        self.renew()

    def renew(self):
        self.scene = CollisionScene(self.tables, self.moving, self.room)
        self.memory = self.scene.new_memory()

    def collide(self, lanes=ALL_LANES):
        """Each lane's points."""
        fields, poses = self.memory.fields, self.memory.arrays["poses"][:-1]
        fields["first"], fields["count"], fields["lanes"], fields["substep"] = 0, WIDTH, lanes, self.substep
        poses["position"], poses["velocity"] = self.position.transpose(1, 2, 0), self.velocity.transpose(1, 2, 0)
        poses["angular_velocity"], poses["dynamic"] = self.spin.transpose(1, 2, 0), self.moving[:, None]
        poses["axes"] = self.rotation.transpose(1, 3, 2, 0).reshape(-1, 9, WIDTH)
        _stage(int(fields["load"]))(self.memory.address)
        count = _stage(int(fields["collide"]))(self.memory.address)
        if count < 0:
            self.room *= 1 if self.scene.is_stale() else 2
            assert self.room < 1000
            self.renew()
            return self.collide(lanes)
        points = self.memory.arrays["points"][:count]
        keys = points[["a", "b", "feature"]].tolist()
        assert keys == sorted(set(keys)) and count <= self.scene.capacity
        assert all(np.isfinite(points[name]).all() for name in ("position", "normal", "tangent", "separation"))
        return [self._in_lane(points, lane) for lane in range(WIDTH)]

    def _in_lane(self, points, lane):
        points = points[(points["lanes"] | points["sensed"]) >> lane & 1 == 1]
        materials = self.memory.arrays["materials"][points["material"]]
        return SimpleNamespace(
            **{name: points[name][..., lane] for name in ("position", "normal", "tangent", "separation")},
            **{name: materials[name][..., lane] for name in ("friction", "restitution", "softness", "margin")},
            pairs=np.stack([points["a"], points["b"]], axis=1), feature=points["feature"],
            sensed=points["sensed"] >> lane & 1, dimensions=materials["dimensions"],
        )  # fmt: skip


class MujocoRig(Rig):
    """A MuJoCo model under the soft law: a slot for each body, and then one for each geom."""

    def __init__(self, model):
        import mujoco

        self.model, self.data, bodies = model, mujoco.MjData(model), model.nbody
        meshes = Meshes()
        shapes = [shape(p.NO_SHAPE)] * bodies + [_geom(model, geom, meshes) for geom in range(model.ngeom)]
        laws = np.zeros((1, len(shapes)), soft.SOFT_SHAPE)
        geoms = laws[0, bodies:]
        geoms["from_file"], geoms["softness"] = 1, np.hstack([model.geom_solref, model.geom_solimp])
        geoms["margin"], geoms["gap"], geoms["dimensions"] = model.geom_margin, model.geom_gap, model.geom_condim
        geoms["priority"] = model.geom_priority
        geoms["torsional_friction"], geoms["rolling_friction"] = model.geom_friction.T[1:]
        pairs = np.zeros((1, model.npair), soft.PAIR)
        pairs["softness"], pairs["friction"] = np.hstack([model.pair_solref, model.pair_solimp]), model.pair_friction
        pairs["margin"], pairs["gap"], pairs["dimensions"] = model.pair_margin, model.pair_gap, model.pair_dim
        joints = [
            (p.HINGE if model.body_jntnum[body] else p.FIXED, model.body_parentid[body] or p.THE_WORLD, body, 1, 0, -1)
            for body in range(1, bodies)
            if model.body_dofnum[body] < 6 and model.body_weldid[body]
        ]
        options = SimpleNamespace(parents_collide=False, multiple_contacts=True)
        super().__init__(
            shapes, np.append(model.body_weldid == 0, np.ones(model.ngeom, bool)), meshes,
            owners=np.append(np.arange(bodies), model.geom_bodyid), joint_topology=np.array(joints, p.JOINT_TOPOLOGY),
            soft=SimpleNamespace(
                options=options, shapes=laws, pairs=pairs,
                pair_slots=bodies + np.stack([model.pair_geom1, model.pair_geom2], axis=1),
                excluded=np.stack(divmod(model.exclude_signature, 1 << 16), axis=1),
            ),
        )  # fmt: skip

    def compare(self, qpos):
        """Our points and MuJoCo's, in our axes and order of shapes, at a pose for each lane."""
        import mujoco

        bodies, data, theirs = self.model.nbody, self.data, []
        for lane in range(WIDTH):
            data.qpos = qpos[lane]
            mujoco.mj_kinematics(self.model, data)
            mujoco.mj_collision(self.model, data)
            self.position[lane, :bodies] = data.xpos @ Y_UP.T
            self.rotation[lane, :bodies] = Y_UP @ data.xmat.reshape(-1, 3, 3) @ Y_UP.T
            found = data.contact
            geoms, frames = found.geom.reshape(-1, 2), found.frame.reshape(-1, 3, 3) @ Y_UP.T
            theirs.append(
                SimpleNamespace(
                    pairs=bodies + np.sort(geoms), position=found.pos.reshape(-1, 3) @ Y_UP.T,
                    normal=frames[:, 0] * np.sign(np.diff(geoms)), tangent=frames[:, 1], separation=found.dist.copy(),
                    friction=found.friction.reshape(-1, 5).copy(), margin=found.includemargin.copy(),
                    softness=np.hstack([found.solref.reshape(-1, 2), found.solimp.reshape(-1, 5)]),
                    dimensions=found.dim.copy(),
                )
            )  # fmt: skip
        return list(zip(self.collide(), theirs))


def _geom(model, geom, meshes):
    x, y, z = model.geom_size[geom]
    turn = Rotation.from_quat(model.geom_quat[geom], scalar_first=True).as_matrix()
    kind, size, radius, mesh = [
        (p.PLANE, (0, 0, 0), 0, 0), None, (p.SPHERE, (0, 0, 0), x, 0), (p.CAPSULE, (0, y, 0), x, 0),
        (p.ELLIPSOID, (x, z, y), 0, 0), (p.CYLINDER, (x, y, x), 0, 0), (p.BOX, (x, z, y), 0, 0), None,
    ][model.geom_type[geom]] or (p.MESH, (1, 1, 1), 0, _mesh(model, geom, meshes))  # fmt: skip
    return shape(
        kind, size, radius, mesh=mesh, offset=Y_UP @ model.geom_pos[geom],
        rotation=Rotation.from_matrix(Y_UP @ turn @ Y_UP.T).as_quat(), friction=model.geom_friction[geom, 0],
        category=model.geom_contype[geom], mask=model.geom_conaffinity[geom],
    )  # fmt: skip


def _mesh(model, geom, meshes):
    index = model.geom_dataid[geom]
    if model.geom_type[geom] == 1:
        x, y, top, depth = model.hfield_size[index]
        rows, columns = model.hfield_nrow[index], model.hfield_ncol[index]
        heights = model.hfield_data[model.hfield_adr[index] :][: rows * columns].reshape(rows, columns).astype(float)
        return meshes.add(make_height_field(top * heights[::-1], (2 * x, 2 * y), depth, None))
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    return meshes.add(make_mesh(vertices @ Y_UP.T, None, None))


def difference(ours, theirs, fields=("position", "normal", "tangent", "separation")):
    """The largest difference between two sets of points, each matched with the nearest of its pair."""
    if sorted(ours.pairs.tolist()) != sorted(theirs.pairs.tolist()):
        return np.inf
    if not len(ours.pairs):
        return 0.0
    x, y = (np.column_stack([each.pairs, *(getattr(each, name) for name in fields)]) for each in (ours, theirs))
    gaps = np.abs(x[:, None] - y).max(axis=2)
    return max(gaps.min(axis=0).max(), gaps.min(axis=1).max())
