"""The four models, at tabletop scale, so that each is whole in the scene camera and within the arm's reach."""

from math import radians

from canon_gym.envs.robosuite.hinged.mjcf import Appliance, Part

_BLACK, _CHARCOAL, _STEEL, _CHINA = (0.06, 0.06, 0.07), (0.2, 0.2, 0.22), (0.5, 0.52, 0.55), (0.56, 0.62, 0.68)
_ENAMEL, _EMBER, _WATER, _BRASS = (0.55, 0.12, 0.1), (0.9, 0.35, 0.05), (0.2, 0.45, 0.7), (0.85, 0.68, 0.2)
_OAK, _WALNUT = (0.66, 0.47, 0.27), (0.42, 0.26, 0.14)
_X, _Y = (1, 0, 0), (0, 1, 0)
_SIDES = (-1, 1)

GRILL = Appliance(
    body=(
        Part("box", (0, 0, 0.062), (0.055, 0.075, 0.018), _CHARCOAL),
        Part("box", (0, 0, 0.08), (0.048, 0.068, 0.001), _EMBER, solid=False),
        *(Part("box", (0, 0.017 * y, 0.082), (0.05, 0.004, 0.001), _BLACK, solid=False) for y in range(-4, 5)),
        *(Part("box", (0.047 * x, 0.067 * y, 0.022), (0.005, 0.005, 0.022), _STEEL) for x in _SIDES for y in _SIDES),
        *(Part("box", (0, 0.095 * y, 0.074), (0.04, 0.02, 0.003), _OAK) for y in _SIDES),
        *(Part("cylinder", (0.057, 0.04 * y, 0.06), (0.008, 0.003), _STEEL, _X, solid=False) for y in (-1, 0, 1)),
    ),
    lid=(
        Part("box", (0.055, 0, 0.018), (0.055, 0.075, 0.003), _ENAMEL),
        *(Part("box", (0.055, 0.072 * y, 0.0075), (0.055, 0.003, 0.0075), _ENAMEL) for y in _SIDES),
        *(Part("box", (0.055 + 0.052 * x, 0, 0.0075), (0.003, 0.069, 0.0075), _ENAMEL) for x in _SIDES),
        *(Part("box", (0.115, 0.04 * y, 0.012), (0.005, 0.003, 0.003), _STEEL, solid=False) for y in _SIDES),
        Part("cylinder", (0.121, 0, 0.012), (0.005, 0.05), _STEEL, _Y),
    ),
    hinge=(-0.055, 0, 0.083),
    axis=(0, -1, 0),
    widest=radians(90),
    damping=1.0,  # This lid stands next to the end effector. Lighter, it is knocked shut by random motion.
)

TOILET = Appliance(
    body=(
        Part("cylinder", (0.005, 0, 0.015), (0.036, 0.015), _CHINA),
        Part("box", (-0.05, 0, 0.03), (0.04, 0.028, 0.03), _CHINA),
        Part("ellipsoid", (0.015, 0, 0.04), (0.052, 0.05, 0.022), _CHINA),
        Part("cylinder", (0.015, 0, 0.057), (0.056, 0.011), _CHINA),
        Part("cylinder", (0.015, 0, 0.068), (0.04, 0.001), _WATER, solid=False),
        Part("box", (-0.088, 0, 0.078), (0.02, 0.058, 0.032), _CHINA),
        Part("box", (-0.088, 0, 0.113), (0.023, 0.062, 0.003), _CHINA),
        Part("box", (-0.066, -0.045, 0.1), (0.002, 0.01, 0.003), _STEEL, solid=False),
    ),
    lid=(
        Part("cylinder", (0.064, 0, 0), (0.06, 0.004), _WALNUT),
        Part("box", (0.012, 0, 0), (0.014, 0.03, 0.003), _WALNUT),
    ),
    hinge=(-0.046, 0, 0.074),
    axis=(0, -1, 0),
    widest=radians(105),
)

MICROWAVE = Appliance(
    body=(
        *(Part("box", (0, 0, z), (0.06, 0.095, 0.005), _STEEL) for z in (0.005, 0.105)),
        Part("box", (0, -0.09, 0.055), (0.06, 0.005, 0.045), _STEEL),
        Part("box", (0, 0.07, 0.055), (0.06, 0.025, 0.045), _STEEL),
        Part("box", (-0.055, -0.02, 0.055), (0.005, 0.065, 0.045), _STEEL),
        Part("cylinder", (0.005, -0.02, 0.012), (0.045, 0.002), _CHINA, solid=False),
        Part("box", (0.065, 0.073, 0.055), (0.005, 0.022, 0.055), _CHARCOAL),
        Part("box", (0.07, 0.073, 0.092), (0.001, 0.016, 0.007), _WATER, solid=False),
        *(Part("cylinder", (0.072, 0.073, z), (0.011, 0.003), _CHINA, _X, solid=False) for z in (0.028, 0.062)),
    ),
    lid=(
        Part("box", (0, 0.072, 0), (0.005, 0.072, 0.054), _STEEL),
        Part("box", (0, 0.064, 0), (0.007, 0.05, 0.038), _BLACK, solid=False),
        Part("box", (0.009, 0.131, -0.008), (0.004, 0.004, 0.034), _CHARCOAL),
    ),
    hinge=(0.065, -0.095, 0.056),
    axis=(0, 0, -1),
    widest=radians(90),
)

BOX = Appliance(
    body=(
        Part("box", (0, 0, 0.003), (0.046, 0.076, 0.003), _WALNUT),
        *(Part("box", (0.048 * x, 0, 0.045), (0.003, 0.08, 0.045), _OAK) for x in _SIDES),
        *(Part("box", (0, 0.077 * y, 0.045), (0.045, 0.003, 0.045), _OAK) for y in _SIDES),
        *(Part("box", (-0.052, 0.045 * y, 0.078), (0.001, 0.009, 0.012), _BRASS, solid=False) for y in _SIDES),
        Part("box", (0.052, 0, 0.07), (0.001, 0.01, 0.012), _BRASS, solid=False),
    ),
    lid=(
        Part("box", (0.065, 0, 0.004), (0.065, 0.084, 0.004), _WALNUT),
        *(Part("box", (0.03, 0.045 * y, 0.008), (0.031, 0.009, 0.002), _BRASS, solid=False) for y in _SIDES),
    ),
    hinge=(-0.051, 0, 0.09),
    axis=(0, -1, 0),
    widest=radians(120),
)
