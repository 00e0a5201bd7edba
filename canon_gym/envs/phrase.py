"""How an episode's own words for its target reach a prompt."""

from canon_gym.envs.task import TARGET_MARK
from canon_gym.frames import Frame

PHRASE = "phrase"
"""A channel of a `Frame`, with a string in place of each image. So the words go wherever their frames go."""
PHRASE_MARK = TARGET_MARK
"""Stands for those words in a prompt."""


def phrase_of(frame: Frame, row: int) -> str:
    """A frame brings none where no prompt has the mark."""
    return str(frame[PHRASE][row]) if PHRASE in frame else ""
