"""Evaluate a policy of your own: here, ten lines of visual servoing on the wrist camera's L0 image."""

import numpy as np

import canon_gym


def servo(observation):
    height, opening = observation["state"][[2, 7]]
    if height < 0.83 or (opening < 0.065 and height < 0.9):
        return [0, 0, 0.5 * (opening < 0.065), 0, 0, 0, 1]
    rows, columns = np.nonzero(observation["robot0_eye_in_hand_image"][..., 0])
    distance = height - 0.75  # From the camera to the top of the cube, in metres.
    ahead = 0.05 - (rows.mean() - 42) / 55 * distance if len(rows) else 0
    left = -(columns.mean() - 42) / 55 * distance if len(rows) else 0
    return [15 * ahead, 15 * left, -0.4, 0, 0, 0, -1]


servo.parallel_episodes = True  # It keeps nothing between calls, so episodes may run side by side.
results = canon_gym.evaluate("CanonLift", servo, view="l0", episodes=2, max_steps=80)
print(results)
