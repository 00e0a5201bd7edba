"""One episode of the scripted expert, seen as an L0 policy would see it, on a yellow cube and a red table."""

import gymnasium as gym

import canon_gym  # noqa: F401  (registers the ids)

env = gym.make("CanonLift-OOD2")
observation, info = env.reset(seed=0)
print({key: values.shape for key, values in observation.items()})

terminated = truncated = False
while not (terminated or truncated):
    action = env.unwrapped.expert_action()  # Your policy goes here.
    observation, reward, terminated, truncated, info = env.step(action)
print("Success:", info["is_success"])
env.close()
