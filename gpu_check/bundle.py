"""Packs what scripts/gpu-check needs and a vendor's GPU image lacks, and unpacks it there.

It imports only the standard library. The image is taken to have Python 3.12 on x86-64, with torch,
transformers, sentence-transformers, pytest and what they depend on.
"""

import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ARCHIVE, PYTHON = "packages-1.tar.xz", "3.12"
MOST_BYTES = 50_000_000  # so that it and the checkout, of 16.7 MB, fit in 64 MiB
# Not regex or markdown-it-py, which transformers and rich bring.
WANTED = (
    *("ray", "pydantic", "llguidance", "faiss-cpu", "pytest-asyncio", "chardet"),
    *("py3langid", "icu4py", "pystemmer", "python-bidi", "uharfbuzz", "tomli-w"),
)
# Of what those depend on. Each is a name that a package installs under.
ON_THE_IMAGE = (
    *("attr", "attrs", "certifi", "charset_normalizer", "click", "filelock", "google", "idna"),
    *("iniconfig", "msgpack", "numpy", "packaging", "pluggy", "protobuf", "py", "pygments"),
    *("_pytest", "pytest", "pyyaml", "requests", "urllib3", "_yaml", "yaml", "bin"),
)
UNUSED = (
    *("ray/jars", "ray/cpp", "ray/dashboard/client", "**/__pycache__"),
    *(f"ray/{library}" for library in ("air", "data", "llm", "rllib", "serve", "train", "tune")),
)
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(39, 16, -1)] + [
    "manylinux2014_x86_64"
]


def requirements() -> list[str]:
    """The WANTED packages, with the bounds that pyproject.toml gives them."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["dev"]]
    return [line for line in lines if re.split(r"[^\w-]", line)[0] in WANTED]


def pack(folder: Path) -> Path:
    if not shutil.which("strip"):
        raise SystemExit("packing needs `strip`; install binutils")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        site, draft = Path(temporary, "site"), Path(temporary, ARCHIVE)
        _install(site)
        _trim(site)
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 9}]
        with lzma.open(draft, "wb", filters=filters) as file, tarfile.open(None, "w", file) as tar:
            tar.add(site, ".")
        size = draft.stat().st_size
        if size > MOST_BYTES:
            raise SystemExit(f"the bundle has {size:,} bytes, and may have {MOST_BYTES:,}")
        return Path(shutil.move(draft, folder / ARCHIVE))


def unpack(folder: Path, site: Path) -> None:
    running = "{}.{}".format(*sys.version_info)
    if running != PYTHON:
        raise SystemExit(f"the bundle is for Python {PYTHON}, and this is {running}; set PYTHON")
    try:
        with tarfile.open(folder / ARCHIVE, "r|xz") as tar:
            tar.extractall(site, filter="data")
    except (OSError, EOFError, tarfile.TarError) as error:
        raise SystemExit(f"cannot unpack {folder / ARCHIVE}: {error}") from None


def _install(site: Path) -> None:
    host = [f"--python-version={PYTHON}", *(f"--platform={name}" for name in PLATFORMS)]
    plain = ["--quiet", "--no-compile", "--only-binary=:all:", "--ignore-installed"]
    command = [sys.executable, "-m", "pip", "install", f"--target={site}", *host, *plain]
    done = subprocess.run([*command, *requirements()], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"packing needs pip and a package index:\n{done.stderr[-1000:]}")


def _trim(site: Path) -> None:
    on_image = [p for p in site.iterdir() if re.split(r"[-.]", p.name.lower())[0] in ON_THE_IMAGE]
    for path in [*on_image, *(path for pattern in UNUSED for path in site.glob(pattern))]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # Not the libraries that a wheel has patched and vendored, which `strip` can corrupt.
    for path in [*site.glob("ray/**/*"), *site.glob("llguidance/*")]:
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            subprocess.run(["strip", path], check=True)
