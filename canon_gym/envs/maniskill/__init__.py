"""CanonGraspYCB on ManiSkill 3. Only `tasks`, `vulkan` and `library` import without it."""
