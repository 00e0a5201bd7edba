"""Score a batched policy of your own in a vector env. `canon_gym.evaluate` does this too, with statistics."""

import gymnasium as gym
import numpy as np

import canon_gym  # noqa: F401  (registers the ids)

EPISODES, NUM_ENVS = 4, 2


def policy(observations):
    """Steer over the red pixels of the wrist camera's L0 image, descend, close and lift."""
    height, opening = observations["state"][:, [2, 7]].T
    cube = observations["robot0_eye_in_hand_image"][..., 0] > 0
    centre = np.einsum("nhw,dhw->dn", cube, np.indices(cube.shape[1:]) - 42) / cube.sum(axis=(1, 2)).clip(1)
    closing = (height < 0.83) | ((opening < 0.065) & (height < 0.9))
    actions = np.zeros((len(height), 7))
    actions[:, :2] = 15 * ([0.05, 0] - (centre / 55 * (height - 0.75)).T) * ~closing[:, None]
    actions[:, 2] = np.where(closing, 0.5 * (opening < 0.065), -0.4)
    actions[:, 6] = np.where(closing, 1, -1)
    return actions


for variant in ("ID", "OOD2"):
    envs, successes = gym.make_vec(f"CanonLift-{variant}", num_envs=NUM_ENVS, max_episode_steps=80), 0
    for first_seed in range(0, EPISODES, NUM_ENVS):
        observations, _ = envs.reset(seed=first_seed)  # Env i gets the seed first_seed + i.
        # Only each env's first episode counts. Counting whichever end first would favour quick successes.
        running = np.ones(NUM_ENVS, bool)
        while running.any():
            observations, _, terminated, truncated, _ = envs.step(policy(observations))
            successes += (terminated & running).sum()  # Only success terminates.
            running &= ~(terminated | truncated)
    print(f"{variant}: {successes} of {EPISODES}")
    envs.close()
