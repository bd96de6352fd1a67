"""A network namespace with nothing but loopback, so that a regression reaches nothing."""

import shutil

import pytest

from tests.cli.commands import run

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def isolated():
    if not shutil.which("unshare") or run("true", command=ISOLATED).returncode:
        pytest.skip("needs a network namespace")
    return ISOLATED
