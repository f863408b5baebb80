"""Contacts at the seams of a chain of segments.

A body that has sunk a little into one segment meets the next one's end head on, and would trip. Where two segments of
one body meet end to end, a contact's normal is therefore held to those that the surface has there. The library's own
cure drops such contacts, which takes the ground from under a box that is longer than a segment.
"""

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.vectors import ZERO, Vec, add_scaled, dot, length, put, scale, sub, unit
from keel_gym.engines.munk import library as cp

_SAME_POINT = 1e-6  # as a share of the segment's length


@inline
def _flat(array: Array) -> Vec:
    return array[0], array[1], 0.0


@routine
def _onward(segment: Record, end: Vec) -> Vec:
    """The way that the chain goes on from one end of a segment, or zero. Neighbours are so in the body's list too."""
    following, previous = segment.next, segment.previous
    if not following:  # the chain may be closed
        following = record_at(segment.body, cp.BODY).shapes
    if not previous:
        previous = following
        while record_at(previous, cp.SHAPE).next:
            previous = record_at(previous, cp.SHAPE).next
    near = _SAME_POINT * length(sub(_flat(segment.tb), _flat(segment.ta)))
    for handle in (following, previous):
        other = record_at(handle, cp.SEGMENT)
        if other.klass == segment.klass and not other.sensor:
            for start, stop in ((_flat(other.ta), _flat(other.tb)), (_flat(other.tb), _flat(other.ta))):
                if length(sub(start, end)) <= near:
                    return unit(sub(stop, start))
    return ZERO


@routine
def smooth_seam(arbiter: Record, segment: Record, other: Record, sign: float) -> None:
    """`sign` turns the arbiter's normal to point from the segment to the other shape."""
    normal, along = scale(_flat(arbiter.n), sign), unit(sub(_flat(segment.tb), _flat(segment.ta)))
    end = _flat(segment.tb) if dot(normal, along) > 0.0 else _flat(segment.ta)
    onward = _onward(segment, end)
    if dot(normal, onward) <= 0.0:  # a free end, or the outside of a corner
        return
    centre, face = (0.5 * (other.bb[0] + other.bb[2]), 0.5 * (other.bb[1] + other.bb[3]), 0.0), _flat(segment.tn)
    outside = dot(face, normal) if abs(dot(face, normal)) > 0.5 else dot(face, sub(centre, end))
    face = face if outside > 0.0 else scale(face, -1.0)
    if dot(onward, face) >= 0.0:  # flat or hollow
        normal = face
    else:  # over a ridge, and past the next segment's face
        outward = along if dot(normal, along) > 0.0 else scale(along, -1.0)
        normal = add_scaled(scale(face, dot(onward, outward)), outward, -dot(onward, face))
    put(arbiter.n, (sign * normal[0], sign * normal[1]))
