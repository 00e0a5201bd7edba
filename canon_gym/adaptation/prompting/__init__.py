"""`canon-gym prompt`: a `session` with SAM 2 on recorded frames, and the `server` of its page."""
