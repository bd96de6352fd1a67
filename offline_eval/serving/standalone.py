"""Hosts a few models for a command that is not a sweep."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from offline_eval.core.roles import Role
from offline_eval.serving.hosting import Host, Say, on_ray
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.waves import check_before_download
from offline_eval.serving.services import Services
from offline_eval.util.tasks import run_to_end
from offline_eval.weights.checkpoints import Checkpoint


def with_models(
    model_set: ModelSet, work: Callable[[Services], Awaitable[None]], say: Say, host: Host = on_ray
) -> Mapping[Role, Checkpoint]:
    """Gives the checkpoints that it ran on."""
    check_before_download(model_set, model_set.find_checkpoints(download=False))
    checkpoints = model_set.find_checkpoints(download=True)
    model_set.check(checkpoints)
    folder = Path(tempfile.gettempdir()) / f"offline-eval-{os.getpid()}"  # for logs, on a failure
    with host(model_set, checkpoints, folder, say) as start_services:

        async def run() -> None:
            async with start_services() as services:
                await work(services)

        run_to_end(run())
    return checkpoints
