"""What the collision stage reads and writes. The rest of the pipeline knows nothing else of it."""

from keel_gym.compiled.structs import Struct

POSE = Struct(position=3, axes=9, velocity=3, angular_velocity=3, dynamic=1)
"""A body's mass frame and its motion, along world axes. `dynamic` is 1 in the lanes where it is, and else 0."""

MATERIAL = Struct(friction=5, restitution=1, softness=7, margin=1, gap=1, thickness=1, dimensions=int)
"""What a pair's two shapes come to. Friction is along the two tangents, about the normal, and about the tangents.
`thickness` is the least half-width of the two, which scales tolerances. Under the soft law a point acts while its
separation is under `margin`, and `dimensions` is 1, 3, 4 or 6; the rigid law uses only the first friction.
Points within `gap` beyond the margin are listed too, and do not act."""

POINT = Struct(
    position=3, normal=3, tangent=3, separation=1, a=int, b=int, feature=int, material=int, lanes=int, sensed=int
)
"""A contact between the shapes in slots a < b, with unit vectors: the normal from a to b, and a tangent across it.

It is solid in the lanes that have a bit in `lanes`, and a sensor's touch in those of `sensed`. In all others its
numbers are finite and mean nothing. `feature`, under 256, tells a pair's points apart from one substep to the next.
"""

COLLISION = Struct(
    load=int, collide=int, first=int, count=int, lanes=int, substep=float,
    poses=[POSE], points=[POINT], materials=[MATERIAL], own=int,
)  # fmt: skip
"""One thread's. `load` and `collide` are stages that take this struct's address, and `own` is their private memory.

`load` reads the shapes of `count` worlds from `first` on. It must run once the poses are set, and again whenever the
Model or a static body's pose may differ from what it last read.

`collide` fills `points` for the worlds in `lanes`, sorted by a, b and feature, and returns how many there are, or -1
if it lacks room. Under the rigid law that is every point that could close within `substep` at the poses' velocities.
"""

collision_at = COLLISION.at
