"""Having MuJoCo compile an MJCF file, and refusing whatever in it we do not simulate."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.errors import PhysicsError, install_hint

# Any other option must keep its default, and any other flag stay as it is, so that a newer MuJoCo's are refused too.
_OPTIONS_READ = {
    "timestep", "gravity", "integrator", "cone", "impratio", "disableflags", "enableflags", "disableactuator",
}  # fmt: skip
_OPTIONS_WITHOUT_EFFECT = {
    "solver", "jacobian", "iterations", "tolerance", "ls_iterations", "ls_tolerance", "ccd_iterations", "ccd_tolerance",
    "noslip_tolerance", "sleep_tolerance", "sdf_iterations", "sdf_initpoints", "magnetic", "wind", "o_margin",
    "o_solref", "o_solimp", "o_friction",
}  # fmt: skip
_MAY_DISABLE = {
    "constraint", "equality", "frictionloss", "limit", "contact", "spring", "damper", "gravity", "clampctrl",
    "warmstart", "filterparent", "actuation", "refsafe", "sensor", "midphase", "eulerdamp", "autoreset", "island",
    "multiccd",
}  # fmt: skip
_MAY_ENABLE = {"energy", "fwdinv", "invdiscrete"}
_OPTION_WORDS = {"density": "a fluid", "viscosity": "a fluid"}

# By element: the model's arrays that must be all zero, and the words for what each asks.
_MUST_BE_ZERO = {
    "geom": {"geom_adhesion": "adhesion", "geom_surfacevel": "surfacevel"},
    "joint": {"jnt_stiffnesspoly": "polynomial stiffness", "jnt_springyield": "a spring that yields"},
    "pair": {"pair_adhesion": "adhesion", "pair_solreffriction": "solreffriction"},
    "tendon": {
        "tendon_type": "a spatial tendon", "tendon_limited": "a tendon's limits", "tendon_stiffness": "a tendon spring",
        "tendon_stiffnesspoly": "a tendon spring", "tendon_damping": "a tendon's damping",
        "tendon_dampingpoly": "a tendon's damping", "tendon_frictionloss": "a tendon's frictionloss",
        "tendon_armature": "a tendon's armature", "tendon_actfrclimited": "a tendon's actuatorfrcrange",
    },
    "actuator": {"actuator_delay": "delay", "actuator_dampingpoly": "polynomial damping"},
}  # fmt: skip


def _import_mujoco() -> Any:
    try:
        import mujoco
    except ImportError as error:
        raise ImportError(install_hint("An MJCF file", "mujoco-core", "mjcf")) from error
    return mujoco


class Compiled:
    """MuJoCo's model of a file, with its enums as lower-case words."""

    def __init__(self, path: Path) -> None:
        self.path, self._mujoco = path, _import_mujoco()
        self._warnings: list[str] = []
        self.model = self._compile()
        self.disabled = self._flags("DisableBit", self.model.opt.disableflags)
        if "constraint" in self.disabled:
            self.disabled |= {"equality", "frictionloss", "limit", "contact"}
        for element, index, what in self._unsupported():
            raise self.refusal(element, index, what)
        for message in self._warnings:
            if "deprecated" not in message:
                warnings.warn(f"{path}: {message}", stacklevel=4)

    def _compile(self) -> Any:
        mujoco = self._mujoco
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(self._warnings.append)  # MuJoCo's own handler leaves a log in the working folder
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*deprecated")
                model = mujoco.MjModel.from_xml_path(str(self.path))
        except (ValueError, mujoco.FatalError) as error:
            raise PhysicsError(f"{self.path}: MuJoCo cannot compile it: {str(error).strip()}") from None
        finally:
            mujoco.set_mju_user_warning(handler)
        return model

    def word(self, enum: str, value: int) -> str:
        return getattr(self._mujoco, f"mjt{enum}")(int(value)).name.partition("_")[2].lower()

    def name(self, element: str, index: int) -> str:
        """Its name in the file, or ""."""
        kind = getattr(self._mujoco.mjtObj, f"mjOBJ_{element.upper()}")
        return self._mujoco.mj_id2name(self.model, kind, int(index)) or ""

    def refusal(self, element: str, index: int | None, what: str) -> PhysicsError:
        name = "" if index is None else self.name(element, index)
        where = f"<{element}>" + (f' "{name}"' if name else "" if index is None else f" number {index + 1}")
        return PhysicsError(f"{self.path}: {where} uses {what}, which keel_gym does not simulate; remove or replace it")

    def _flags(self, enum: str, bits: int) -> set[str]:
        return {self.word(enum, 1 << bit) for bit in range(32) if bits >> bit & 1}

    def _unsupported(self) -> Iterator[tuple[str, int | None, str]]:
        m = self.model
        if m.nflex:
            yield "flex", 0, "a deformable body"
        if m.nplugin:
            yield "plugin", 0, "a plugin"
        yield from self._unsupported_options()
        for element, arrays in _MUST_BE_ZERO.items():
            for array, what in arrays.items():
                for index in np.nonzero(getattr(m, array))[0].tolist():
                    yield element, index, what
        for geom in range(m.ngeom):
            if self.word("Geom", m.geom_type[geom]) == "sdf":
                yield "geom", geom, 'type="sdf"'
        yield from (("joint", joint, what) for joint in range(m.njnt) for what in self._unsupported_of_joint(joint))
        for actuator in range(m.nactuator):
            yield from (("actuator", actuator, what) for what in self._unsupported_of_actuator(actuator))

    def _unsupported_options(self) -> Iterator[tuple[str, None, str]]:
        options, defaults = self.model.opt, self._mujoco.MjOption()
        for name in sorted(set(dir(options)) - _OPTIONS_READ - _OPTIONS_WITHOUT_EFFECT):
            if not name.startswith("_") and not np.array_equal(getattr(options, name), getattr(defaults, name)):
                yield "option", None, f"{_OPTION_WORDS.get(name, 'a setting')} ({name})"
        if (integrator := self.word("Integrator", options.integrator)) not in ("euler", "rk4", "implicitfast"):
            yield "option", None, f'integrator="{integrator}" (we have Euler, RK4 and implicitfast)'
        for flag in sorted(self.disabled - _MAY_DISABLE):
            yield "flag", None, f'{flag}="disable"'
        for flag in sorted(self._flags("EnableBit", options.enableflags) - _MAY_ENABLE):
            yield "flag", None, f'{flag}="enable"'

    def _unsupported_of_joint(self, joint: int) -> Iterator[str]:
        m = self.model
        kind, dof = self.word("Joint", m.jnt_type[joint]), m.jnt_dofadr[joint]
        if m.dof_dampingpoly[dof].any():
            yield "polynomial damping"
        if m.jnt_actgravcomp[joint] and m.body_gravcomp.any():
            yield "actuatorgravcomp"
        if kind in ("ball", "free"):
            asked = {"limits": m.jnt_limited[joint], "stiffness": m.jnt_stiffness[joint]}
            for what, value in (asked | {"frictionloss": m.dof_frictionloss[dof]}).items():
                if value:
                    yield f"{what} on a {kind} joint"

    def _unsupported_of_actuator(self, actuator: int) -> Iterator[str]:
        m = self.model
        for attribute, enum, supported in (
            ("dyntype", "Dyn", ("none",)),
            ("gaintype", "Gain", ("fixed", "affine")),
            ("biastype", "Bias", ("none", "affine")),
        ):
            if (word := self.word(enum, getattr(m, f"actuator_{attribute}")[actuator])) not in supported:
                yield f'{attribute}="{word}"'
        transmission = self.word("Trn", m.actuator_trntype[actuator])
        if transmission == "tendon":
            if m.actuator_damping[actuator] or m.actuator_armature[actuator]:
                yield "damping or armature on a tendon"
        elif transmission not in ("joint", "jointinparent"):
            yield "adhesion" if transmission == "body" else f"a {transmission} transmission"
        elif (kind := self.word("Joint", m.jnt_type[m.actuator_trnid[actuator, 0]])) in ("ball", "free"):
            yield f"a {kind} joint as its transmission"
