"""Print the packages in the bundle's metadata as a pip requirements file."""

import json
from pathlib import Path

if __name__ == "__main__":
    metadata = json.loads((Path(__file__).resolve().parents[1] / "configs/metadata.json").read_bytes())
    core = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
    versions = {name: metadata[key] for name, key in core.items()} | metadata["required_packages_version"]
    print("\n".join(f"{name}=={version}" for name, version in versions.items()))
