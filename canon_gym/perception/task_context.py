"""The one place where a task becomes the plain values that perception takes."""

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import TASKS, lookup
from canon_gym.files import BUNDLED
from canon_gym.perception.source import TaskContext
from canon_gym.perception.weights import fitted_folder, spec_digest


def context_of(task: Task | str) -> TaskContext:
    task = lookup(task)[0] if isinstance(task, str) else task
    texts: dict[str, str | list[str]] = {"target": task.target_text}
    for role, objects, text in (("goal", task.goal, task.goal_text), ("other", task.others, task.others_text)):
        if objects:  # A detector finds one thing for each text.
            texts[role] = list(objects) if len(objects) > 1 and text == " and ".join(objects) else text
    ids = [
        each.env_id(variant) for each in (task, *TASKS.values()) if each.scene == task.scene for variant in each.presets
    ]
    return TaskContext(
        task.name, task.scene, frozenset(ids), task.cameras, task.roles, task.instruction, texts,
        spec_digest(task), fitted_folder(task.scene), BUNDLED / task.segmenter_home,
    )  # fmt: skip
