"""What an appliance is made of, and its MJCF. Lengths are in metres and angles in radians."""

import xml.etree.ElementTree as ET
from collections.abc import Iterable
from dataclasses import dataclass

from canon_gym.ood_variants.colours import Colour

BODY, LID, HINGE = "appliance", "appliance_lid", "appliance_hinge"

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Part:
    """A MuJoCo primitive. One that is not `solid` is trim, lying on or inside one that is."""

    kind: str
    position: Vector
    size: tuple[float, ...]
    colour: Colour
    axis: Vector = (0, 0, 1)
    solid: bool = True


@dataclass(frozen=True)
class Appliance:
    """Its frame stands on the table, with x to its front. The lid's frame is that one moved to the hinge,
    when the lid is shut. A door counts as a lid."""

    body: tuple[Part, ...]
    lid: tuple[Part, ...]
    hinge: Vector
    axis: Vector
    """Turning about it opens the lid."""
    widest: float
    """The hinge runs from 0, shut, to this angle."""
    damping: float = 0.05
    """Of the hinge, in N m s."""

    def element(self) -> ET.Element:
        body = ET.Element("body", name=BODY)
        # Counterbalanced and stiff, the lid stays where it is left: neither gravity nor a flick finishes a task.
        lid = ET.SubElement(body, "body", name=LID, pos=text(self.hinge), gravcomp="1")
        stiff = {"frictionloss": "0.05", "damping": text([self.damping]), "armature": "0.003"}
        stops = {"range": text((0, self.widest)), "solreflimit": "0.005 1", "solimplimit": "0.99 0.999 0.001"}
        ET.SubElement(lid, "joint", stiff | stops, name=HINGE, axis=text(self.axis))
        for element, parts in ((body, self.body), (lid, self.lid)):
            for index, part in enumerate(parts):
                element.extend(_geoms(part, f"{element.get('name')}_{index}"))
        return body


def text(values: Iterable[float]) -> str:
    return " ".join(repr(float(value)) for value in values)


def _geoms(part: Part, name: str) -> list[ET.Element]:
    shape = {"type": part.kind, "pos": text(part.position), "size": text(part.size), "zaxis": text(part.axis)}
    seen = {"group": "1", "contype": "0", "conaffinity": "0", "rgba": text((*part.colour, 1))}
    # Without an affinity, parts meet the robot and not each other. The priority makes this friction the one used.
    felt = {"group": "0", "conaffinity": "0", "priority": "1", "friction": "0.3", "solref": "0.01 1"}
    geoms = [ET.Element("geom", shape | seen, name=f"{name}_visual")]
    return [*geoms, ET.Element("geom", shape | felt, name=f"{name}_collision")] if part.solid else geoms
