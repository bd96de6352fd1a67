"""Each extra resolves. uv reads the index's metadata, and installs nothing."""

import sys
import tomllib
from pathlib import Path

import pytest

from tests.cli.commands import run

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("extras")]
PROJECT = Path(__file__).parents[1] / "pyproject.toml"
EXTRAS = list(tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"])
VENDOR = {"torch": "2.11.0", "torchvision": "0.26.0", "transformers": "5.17.0"}
VENDOR |= {"huggingface-hub": "1.33.0", "accelerate": "1.15.0", "sentence-transformers": "6.0.1"}


def resolve(extras=(), pins=(), python="3.12"):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-annotate", PROJECT]
    host = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_39"]
    return run(
        *host,
        *(f"--extra={extra}" for extra in extras),
        f"--python={sys.executable}",
        "--constraints=-",
        command=command,
        input="".join(f"{name}=={version}\n" for name, version in dict(pins).items()),
        env={"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "300"},
    )


@pytest.mark.parametrize("python", ["3.11", "3.12"])
@pytest.mark.parametrize("extras", [[], *([extra] for extra in EXTRAS), EXTRAS], ids="+".join)
def test_each_extra_resolves_alone_and_with_the_others(extras, python):
    done = resolve(extras, python=python)
    assert done.returncode == 0, done.stderr
    assert ("\nvllm==" in done.stdout) == ("vllm" in extras)


@pytest.mark.parametrize("version", ["0.32.0", "0.36.0"])
def test_both_ends_of_vllms_range_resolve(version):
    done = resolve(["vllm"], {"vllm": version})
    assert f"vllm=={version}" in done.stdout, done.stderr


def test_a_vendor_images_packages_can_stay():
    done = resolve(pins=VENDOR)
    assert "torch==2.11.0" in done.stdout, done.stderr


def test_a_conflict_is_noticed():
    assert "No solution" in resolve(["vllm"], {"vllm": "0.35.0", "transformers": "5.27.1"}).stderr
