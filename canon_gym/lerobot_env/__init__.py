"""Our envs for `lerobot-eval` and `lerobot-train`, given `--env.discover_packages_path=canon_gym.lerobot_env`."""
