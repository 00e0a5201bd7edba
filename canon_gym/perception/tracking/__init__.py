"""`masks="sam2"`: find things on an episode's first frame, then follow them (ARRO, Algorithms 1 and 2)."""
