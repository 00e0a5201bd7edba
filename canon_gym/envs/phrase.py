"""How an episode's own words for its target reach a prompt."""

PHRASE = "phrase"
"""A channel of a `Frame`, with a string in place of each picture. So the words go wherever their frames go."""
PHRASE_MARK = "{target}"
"""Stands for those words in a prompt."""
