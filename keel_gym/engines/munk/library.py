"""pymunk's private C layer, for compiled code. No other module touches it.

Platforms pass structs by value in different ways, so only functions of pointers and scalars are called. Vectors
are written straight into the structs, whose layout is checked here against the library that was loaded.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from pymunk._chipmunk import ffi, lib

from keel_gym.engines.protocol import record

_POINTER = np.int64
_TYPES = {"p": types.int64, "d": types.float64, "i": types.int32, "b": types.uint8, "v": types.void}


def address_of(pointer: Any) -> int:
    return int(ffi.cast("intptr_t", pointer))


def _function(name: str, signature: str) -> Any:
    """`signature` is the result and then the arguments: p(ointer), d(ouble), i(nt), b(ool) or v(oid)."""
    binding.add_symbol(f"keel_{name}", address_of(ffi.addressof(lib, name)))
    result, *arguments = (_TYPES[letter] for letter in signature)
    return types.ExternalFunction(f"keel_{name}", result(*arguments))


array_push = _function("cpArrayPush", "vpp")
space_new = _function("cpSpaceNew", "p")
space_free = _function("cpSpaceFree", "vp")
space_step = _function("cpSpaceStep", "vpd")
space_static_body = _function("cpSpaceGetStaticBody", "pp")
space_handler = _function("cpSpaceAddGlobalCollisionHandler", "pp")
space_add_body = _function("cpSpaceAddBody", "ppp")
space_add_shape = _function("cpSpaceAddShape", "ppp")
space_add_constraint = _function("cpSpaceAddConstraint", "ppp")
space_remove_body = _function("cpSpaceRemoveBody", "vpp")
space_remove_shape = _function("cpSpaceRemoveShape", "vpp")
space_remove_constraint = _function("cpSpaceRemoveConstraint", "vpp")
space_reindex_body = _function("cpSpaceReindexShapesForBody", "vpp")
body_new = _function("cpBodyNew", "pdd")
body_new_static = _function("cpBodyNewStatic", "p")
body_new_kinematic = _function("cpBodyNewKinematic", "p")
body_set_angle = _function("cpBodySetAngle", "vpd")
body_free = _function("cpBodyFree", "vp")
circle_alloc = _function("cpCircleShapeAlloc", "p")
segment_alloc = _function("cpSegmentShapeAlloc", "p")
polygon_new = _function("cpPolyShapeNewRaw", "ppipd")
shape_free = _function("cpShapeFree", "vp")

SPACE = record(
    iterations=np.int32, gravity=2, damping=1, idle_speed=1, sleep_time=1, slop=1, bias=1, persistence=np.uint32,
    user_data=_POINTER, stamp=np.uint32, last_step=1, body_lists=(_POINTER, 4), shape_count=_POINTER,
    indexes=(_POINTER, 2), constraints=_POINTER, arbiters=_POINTER,
)  # fmt: skip
BODY = record(
    velocity_func=_POINTER, position_func=_POINTER, m=1, m_inv=1, i=1, i_inv=1, cog=2, p=2, v=2, f=2, a=1, w=1, t=1,
    transform=6, user_data=_POINTER, v_bias=2, w_bias=1, space=_POINTER, shapes=_POINTER, arbiters=_POINTER,
)  # fmt: skip
_SHAPE: dict[str, Any] = {
    "klass": _POINTER, "space": _POINTER, "body": _POINTER, "mass_info": 5, "bb": 4, "sensor": np.uint8, "e": 1, "u": 1,
    "surface_v": 2, "user_data": _POINTER, "collision_type": _POINTER, "group": _POINTER, "category": np.uint32,
    "mask": np.uint32, "next": _POINTER, "previous": _POINTER, "hash": _POINTER,
}  # fmt: skip
SHAPE = record(**_SHAPE)
CIRCLE = record(**_SHAPE, c=2, tc=2, r=1)
SEGMENT = record(**_SHAPE, a=2, b=2, n=2, ta=2, tb=2, tn=2, r=1, tangents=4)
CONSTRAINT_FIELDS: dict[str, Any] = {
    "klass": _POINTER, "space": _POINTER, "a": _POINTER, "b": _POINTER, "next_a": _POINTER, "next_b": _POINTER,
    "max_force": 1, "error_bias": 1, "max_bias": 1, "collide": np.uint8, "pre_solve": _POINTER,
    "post_solve": _POINTER, "user_data": _POINTER,
}  # fmt: skip
"""What every constraint begins with. `klass` points at its pre-step, warm-start, iteration and impulse functions."""


def _declared(struct: str, **fields: Any) -> np.dtype:
    """Some fields of a struct whose layout pymunk publishes."""
    offsets = [ffi.offsetof(f"struct {struct}", name) for name in fields]
    formats = [record(**fields)[name] for name in fields]
    size = ffi.sizeof(f"struct {struct}")
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}, align=True)


ARRAY = _declared("cpArray", num=np.int32, max=np.int32, arr=_POINTER)
ARBITER = _declared("cpArbiter", a=_POINTER, b=_POINTER, body_a=_POINTER, count=np.int32, contacts=_POINTER, n=2)
CONTACT_POINT = _declared("cpContact", r1=2, jnAcc=1, jtAcc=1)
HANDLER = _declared("cpCollisionHandler", preSolveFunc=_POINTER, userData=_POINTER)
CONTACT_POINT_SIZE = CONTACT_POINT.itemsize


class GrowingArray:
    """Memory that compiled code can extend with `array_push`, and Python can then read."""

    def __init__(self) -> None:
        self._array = ffi.gc(lib.cpArrayNew(0), lib.cpArrayFree)
        self.address = address_of(self._array)

    def clear(self) -> None:
        self._array.num = 0

    def view(self, dtype: np.dtype) -> np.ndarray:
        """Valid until the next push."""
        return np.frombuffer(ffi.buffer(self._array.arr, 8 * self._array.num), dtype)


def _checked(pointer: Any, dtype: np.dtype, **expected: Any) -> int:
    found = np.frombuffer(ffi.buffer(ffi.cast("char *", pointer), dtype.itemsize), dtype)[0]
    if ffi.sizeof("void *") != 8 or not all(np.array_equal(found[name], value) for name, value in expected.items()):
        raise ImportError('this pymunk lays out its memory differently; on 64-bit Python, pip install "pymunk==7.4.*"')
    return address_of(pointer)


def _check_space() -> None:
    space, body = lib.cpSpaceNew(), lib.cpBodyNew(1.0, 1.0)
    circles = [lib.cpCircleShapeNew(each, 1.0, (0.0, 0.0)) for each in (body, lib.cpSpaceGetStaticBody(space))]
    lib.cpSpaceAddBody(space, body)
    for circle in circles:
        lib.cpSpaceAddShape(space, circle)
    lib.cpSpaceSetCollisionSlop(space, 0.25)
    lib.cpSpaceStep(space, 0.5)
    _checked(space, SPACE, iterations=10, slop=0.25, persistence=3, last_step=0.5, shape_count=2)
    _checked(
        np.frombuffer(ffi.buffer(ffi.cast("char *", space), SPACE.itemsize), SPACE)["arbiters"].item(), ARRAY, num=1
    )


def _prototypes() -> np.ndarray:
    """One of each struct that only a by-value call can set up. Compiled code copies them, so they live for good."""
    body, other = lib.cpBodyNew(2.0, 3.0), lib.cpBodyNew(1.0, 1.0)
    circle = lib.cpCircleShapeNew(body, 3.0, (1.0, 2.0))
    lib.cpShapeSetFilter(circle, (0, 5, 6))
    lib.cpShapeSetFriction(circle, 7.0)
    segment = lib.cpSegmentShapeNew(body, (1.0, 2.0), (3.0, 2.0), 4.0)
    pivot = lib.cpPivotJointNew2(body, other, (1.0, 2.0), (3.0, 4.0))
    lib.cpConstraintSetUserData(pivot, ffi.cast("void *", 8))
    lib.cpBodySetVelocity(body, (4.0, 5.0))
    lib.cpBodySetUserData(body, ffi.cast("void *", 9))
    _checked(body, BODY, m=2.0, i=3.0, v=(4.0, 5.0), user_data=9)
    _checked(pivot, record(**CONSTRAINT_FIELDS), b=address_of(other), collide=1, user_data=8)
    return np.array(
        [
            _checked(circle, CIRCLE, c=(1, 2), r=3, u=7, category=5, mask=6),
            _checked(segment, SEGMENT, a=(1, 2), b=(3, 2), n=(0, -1), r=4),
        ]
    )


_check_space()
PROTOTYPES = _prototypes()
A_CIRCLE, A_SEGMENT = range(2)
SIZES = CIRCLE.itemsize, SEGMENT.itemsize
