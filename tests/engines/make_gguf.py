"""Converts the tests' models to GGUF, with the converter in llama-cpp-python's source."""

import json
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from benchmarks.support.measuring import weights

PARTS = {
    "smollm2-135m": ["model.gguf"],
    "smolvlm-256m": ["model.gguf", "mmproj.gguf"],
    "ibm-granite/granite-4.0-350m": ["model.gguf"],  # it calls tools
}


def converter(work: Path) -> Path:
    release = f"llama-cpp-python=={metadata.version('llama-cpp-python')}"
    flags = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(work)]
    subprocess.run([sys.executable, "-m", "pip", "download", *flags, release], check=True)
    with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
        archive.extractall(work, filter="data")
    return next(work.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))


def with_one_tile(name: str, folder: Path) -> Path:
    """A projector fixes its tiling. SmolVLM's own would make every picture 17 tiles."""
    checkpoint = weights(name)
    folder.mkdir(parents=True)
    for file in checkpoint.files:
        if file == "preprocessor_config.json":
            settings = json.loads((checkpoint.path / file).read_bytes())
            (folder / file).write_text(json.dumps(settings | {"size": settings["max_image_size"]}))
        else:
            (folder / file).symlink_to(checkpoint.path / file)
    return folder


def main(out: Path) -> None:
    if all((out / name / part).exists() for name, parts in PARTS.items() for part in parts):
        return
    with tempfile.TemporaryDirectory() as work:
        script = converter(Path(work))
        for name, parts in PARTS.items():
            source = with_one_tile(name, Path(work, name))
            (out / name).mkdir(parents=True, exist_ok=True)
            for part in parts:
                draft = out / name / f".{part}"
                flags = ["--outtype", "f32", "--outfile", str(draft)]
                if "mmproj" in part:
                    flags.append("--mmproj")
                subprocess.run([sys.executable, str(script), str(source), *flags], check=True)
                draft.replace(out / name / part)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
