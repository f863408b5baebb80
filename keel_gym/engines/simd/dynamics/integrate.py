"""Moving the coordinates along some velocities."""

from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import quat, scale, vec
from keel_gym.engines.protocol import BALL
from keel_gym.engines.simd.dynamics.rotations import turned
from keel_gym.engines.simd.mechanism import FREE
from keel_gym.engines.simd.records import work_at


@Stage
def integrate(place: int) -> int:
    """Advance `work.coordinates` at the velocities `work.vector` for `work.duration`."""
    work = work_at(place)
    duration = work.duration
    for index in range(work.link_count):
        link = work.links[index]
        q, v = work.coordinates + link.coordinate, work.vector + link.dof
        straight = link.dofs - 3 if link.kind == FREE or link.kind == BALL else link.dofs
        for number in range(straight):
            q[number] += v[number] * duration
        if straight < link.dofs:
            q = q + straight
            q[0], q[1], q[2], q[3] = turned(quat(q), scale(vec(v + straight), duration))
    return 0
