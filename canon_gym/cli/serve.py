"""serve."""

from typing import Annotated

from typer import Argument, Option

from canon_gym.cli.options import Device
from canon_gym.errors import InputError


def serve(
    policy: Annotated[str, Option(help="bundled:NAME, or a checkpoint folder or hub name.")],
    task: Annotated[str | None, Argument(help="The task whose bundled policy is meant.")] = None,
    host: Annotated[str, Option(help="Anyone who can reach this address can use the policy.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 picks a free one.")] = 8000,
    device: Device = "cpu",
) -> None:
    """Serve a policy over openpi's websocket protocol."""
    from canon_gym.policies.load import is_checkpoint, load_policy
    from canon_gym.policies.serve import policy_server

    if not is_checkpoint(policy):
        raise InputError(f"Cannot serve {policy!r}. Valid: bundled:NAME or a checkpoint folder or hub name.")
    loaded = load_policy(policy, task, device)
    with policy_server(loaded, host, port) as server:
        address = f"ws://{host}:{server.socket.getsockname()[1]}"
        view = repr(loaded.inputs["view"]) if "view" in loaded.inputs else "that it was trained on"
        print(f"Serving {policy} at {address}. Send it observations in the view {view}.", flush=True)
        server.serve_forever()
