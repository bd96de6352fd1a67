"""Hosts a few models for a command that is not a sweep."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from offline_eval.engines.checkpoints import Checkpoint
from offline_eval.runtime.cast import Cast
from offline_eval.runtime.hosting import Host, Say, on_ray
from offline_eval.runtime.placement.seating import check_before_download
from offline_eval.runtime.services import Services
from offline_eval.runtime.tasks import run_to_end


def with_models(
    cast: Cast, work: Callable[[Services], Awaitable[None]], say: Say, host: Host = on_ray
) -> Mapping[str, Checkpoint]:
    """Gives the checkpoints that it ran on."""
    check_before_download(cast, cast.find_checkpoints(download=False))
    checkpoints = cast.find_checkpoints(download=True)
    cast.check(checkpoints)
    folder = Path(tempfile.gettempdir()) / f"offline-eval-{os.getpid()}"  # for logs, on a failure
    with host(cast, checkpoints, folder, say) as start_services:

        async def run() -> None:
            async with start_services() as services:
                await work(services)

        run_to_end(run())
    return checkpoints
