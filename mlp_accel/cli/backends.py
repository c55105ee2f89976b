from typing import Any

import click

from mlp_accel.backends.registry import BACKENDS, select_backend
from mlp_accel.errors import BackendError

from ._flags import json_option
from ._terminal import print_json, print_line


@click.command("backends")
@json_option
def command(as_json: bool) -> None:
    """List the backends, each with its state and device."""
    states = {name: _get_state(name) for name in BACKENDS}
    if as_json:
        print_json(states)
        return
    for name, state in states.items():
        if state["available"]:
            bfloat16 = "accelerated" if state["accelerates_bfloat16"] else "not accelerated"
            print_line(f"{name:<6} {'available':<12} {state['device']}; bfloat16 is {bfloat16}")
        else:
            print_line(f"{name:<6} {'unavailable':<12} {state['reason']}")


def _get_state(name: str) -> dict[str, Any]:
    try:
        backend = select_backend(name)
        return {
            "available": True,
            "device": backend.describe_device(),
            "accelerates_bfloat16": backend.accelerates_bfloat16,
        }
    except BackendError as error:
        return {"available": False, "reason": str(error)}
