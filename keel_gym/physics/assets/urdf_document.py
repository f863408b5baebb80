"""A URDF file's XML, with messages that name the file and the element.

The URDF libraries drop what pybullet's files rely on (capsules, planes, `concave`, `contact`), and load half of a
damaged file without a word.
"""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from keel_gym.compiled.vectors import ZERO, Vec, from_euler
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.blueprint import Pose

_OTHER_FORMATS = {"mujoco": 'an MJCF file; use load_mjcf, or a scene\'s "mjcf" key', "sdf": "an SDF file, not a URDF"}


def _parse(data: bytes) -> Element:
    """Namespaces are not processed: real files set a default one, and use prefixes that they never declare."""
    # They also break XML's rules for comments, with "--" inside them or by standing before the declaration.
    data = re.sub(rb"(?s)<!--.*?(-->|\Z)", lambda comment: b"\n" * comment[0].count(b"\n"), data)
    data = re.sub(rb"\A(?:\xef\xbb\xbf)?(\s*)(<\?xml[^>]*>)", rb"\2\1", data)
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.Parse(data.rstrip(b"\0 \t\r\n") if data.isascii() else data, True)
    return builder.close()


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._warnings: dict[str, dict[str, None]] = {}
        try:
            self.root = _parse(path.read_bytes())
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise PhysicsError(f"{path}: not well-formed XML ({error}); mend that, and save it as UTF-8") from None
        if self.root.tag != "robot":
            found = _OTHER_FORMATS.get(self.root.tag, f"no URDF file: its root is <{self.root.tag}>, not <robot>")
            raise PhysicsError(f"{path}: this is {found}")
        self._owners = {inner: top for top in self.root for inner in top.iter()}
        for element in self.root:
            if element.tag.startswith("xacro:"):
                self.warn(element, "xacro is not run here, so this is left out; expand the file with xacro first")
                break
        self._colors = {each.get("name"): each.find("color") for each in self.root.iter("material") if len(each)}

    def _label(self, element: Element) -> str:
        owner = self._owners[element]
        label = f'{owner.tag} "{owner.get("name")}"' if owner.get("name") else f"<{owner.tag}>"
        return label if owner is element else f"{label}: <{element.tag}>"

    def error(self, element: Element, message: str) -> PhysicsError:
        return PhysicsError(f"{self.path}: {self._label(element)}: {message}")

    def warn(self, element: Element, message: str) -> None:
        """Keep a warning until the whole file has been read."""
        self._warnings.setdefault(message, {})[self._label(element)] = None

    @property
    def warnings(self) -> list[str]:
        """Each message once, with every element that it concerns."""
        return [f"{self.path}: {', '.join(labels)}: {message}" for message, labels in self._warnings.items()]

    def by_name(self, tag: str) -> dict[str, Element]:
        found: dict[str, Element] = {}
        for element in self.root.findall(tag):
            if found.setdefault(element.get("name", ""), element) is not element:
                raise self.error(element, "it is given twice; rename or remove one")
        return found

    def child(self, element: Element, tag: str) -> Element:
        found = element.find(tag)
        if found is None:
            raise self.error(element, "it is empty" if tag == "*" else f"<{tag}> is missing")
        return found

    def numbers(self, element: Element | None, attribute: str, *counts: int) -> list[float]:
        """An attribute's numbers, or none if it is absent."""
        if element is None or not (text := element.get(attribute, "").strip()):
            return []
        # pybullet's own files have xacro's $(optenv NAME default) left in, stray full stops, and numbers to spare.
        words = re.split(r",?\s+", re.sub(r"\$\(optenv \w+ ([^)]*)\)", r"\1", text))
        try:
            values = [float(word.removesuffix(".")) for word in words]
        except ValueError:
            values = []
        if len(values) == 4 and counts[0] == 3:
            self.warn(element, f"{attribute} takes 3 numbers, so its fourth is left out")
            del values[3]
        if len(values) not in counts or any(map(math.isnan, values)):
            cure = "; expand the file with xacro first" if "$" in text else ""
            raise self.error(element, f'{attribute} must be {counts[0]} number(s), not "{text[:60]}"{cure}')
        return values

    def number(self, element: Element | None, attribute: str, default: float) -> float:
        return (self.numbers(element, attribute, 1) or [default])[0]

    def vector(self, element: Element | None, attribute: str, default: Vec = ZERO) -> Vec:
        x, y, z = self.numbers(element, attribute, 3) or default
        return x, y, z

    def origin(self, element: Element | None) -> Pose:
        origin = None if element is None else element.find("origin")
        return Pose(self.vector(origin, "xyz"), from_euler(self.vector(origin, "rpy")))

    def color(self, link: Element) -> Vec:
        material, paint = link.find("visual/material"), link.find("visual/material/color")
        if paint is None and material is not None:
            paint = self._colors.get(material.get("name"))
        r, g, b = (min(max(each, 0.0), 1.0) for each in (self.numbers(paint, "rgba", 4, 3) or [0.9] * 3)[:3])
        return r, g, b
