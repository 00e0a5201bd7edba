"""How often the batch size changes an episode, through rounding in batched inference."""

from common import arguments, machine, print_table

from canon_gym import evaluate

if __name__ == "__main__":
    options = arguments(__doc__, episodes=50, device="cpu")
    print(machine(options.task))
    policies, settings = ["bundled:fmp-rgb", "bundled:fmp-l0"], {"episodes": options.episodes, "device": options.device}
    alone, *batched = (evaluate(options.task.name, policies, num_envs=n, **settings).episodes for n in (1, 3, 8))
    fields = ["init_hash", "success", "steps"]
    rows = [
        [num_envs, len(run), *(sum(a[field] != b[field] for a, b in zip(alone, run, strict=True)) for field in fields)]
        for num_envs, run in zip((3, 8), batched, strict=True)
    ]
    print_table([f"--num-envs, against 1, on {options.device}", "episodes", *(f"another {f}" for f in fields)], rows)
