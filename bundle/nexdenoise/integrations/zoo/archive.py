"""Build the bundle zip: the configs, weights and docs, with the package beside them so that it needs no install."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from nexdenoise.errors import Refusal
from nexdenoise.io import atomic_path
from nexdenoise.networks.weights import SHIPPED, find_weights, load_network

NAME = "nexdenoise"
_CONTENTS = ("LICENSE", "configs/*.json", "configs/logging.conf", "docs/**/*", "models/*.json")
_LARGEST_FILE = 2**20  # in the zoo's repository: its guide allows 25 MB, but its pre-commit hook only this
_OWN_ROOT_IMPORT = "$from nexdenoise.resources import BUNDLE_ROOT"
_FIND_PACKAGE = Path(__file__).with_name("find_package.json")


def build_zip(checkout: Path, folder: Path) -> Path:
    """Write `folder`/nexdenoise_v<version>.zip. The same checkout always gives the same bytes."""
    version = json.loads((checkout / "configs/metadata.json").read_bytes())["version"]
    path = folder / f"{NAME}_v{version}.zip"
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, source in sorted(_files(checkout).items()):
            content = source.read_bytes()
            if name.startswith("configs/") and name.endswith(".json") and "bundle_root" in json.loads(content):
                content = (json.dumps(_finding_the_package(source), indent=4) + "\n").encode()
            entry = zipfile.ZipInfo(f"{NAME}/{name}")  # with no date
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def build_submission(archive: Path, url: str) -> Path:
    """Unpack `archive` into `submission` beside it, with the large files moved out and linked at `url`."""
    folder, entries = archive.with_name("submission"), []
    with atomic_path(folder) as partial, zipfile.ZipFile(archive) as packed:
        packed.extractall(partial)
        for file in sorted((partial / NAME).rglob("*")):
            if file.stat().st_size > _LARGEST_FILE:
                link = {"path": file.relative_to(partial / NAME).as_posix(), "url": f"{url.rstrip('/')}/{file.name}"}
                entries.append(
                    link | {"hash_val": hashlib.sha256(file.read_bytes()).hexdigest(), "hash_type": "sha256"}
                )
                file.rename(partial / file.name)
        (partial / NAME / "large_files.json").write_text(json.dumps({"large_files": entries}, indent=4) + "\n")
    return folder


def _files(checkout: Path) -> dict[str, Path]:
    """The source of each name in the bundle."""
    weights = [find_weights(model, checkout) for model in SHIPPED]
    for file in weights:
        load_network(file)  # refuses damaged weights
    found = [*weights, *(path for pattern in _CONTENTS for path in checkout.glob(pattern))]
    files = {path.relative_to(checkout).as_posix(): path for path in found}
    code = checkout / "bundle"
    files |= {path.relative_to(code).as_posix(): path for path in (code / NAME).rglob("*")}
    return {
        name: path for name, path in files.items() if path.is_file() and "/." not in name and "__pycache__" not in name
    }


def _finding_the_package(file: Path) -> dict[str, Any]:
    """The config, made to put its own bundle on `sys.path` first.

    MONAI does that only for `run`, and after `initialize`. It tells a config nothing of where it lies either, so
    find_package.json looks at what its callers were given. The package cannot do this before it is found.
    """
    config, finder = json.loads(file.read_bytes()), json.loads(_FIND_PACKAGE.read_bytes())
    imports = [line for line in config.pop("imports") if line != _OWN_ROOT_IMPORT]
    if any(NAME in line for line in imports):
        raise Refusal(f"{file}: MONAI runs its imports before the zip's package is found. Use a _target_ instead.")
    del config["bundle_root"]
    config = {**finder, **config, "imports": [*finder["imports"], *imports]}
    config["initialize"] = ["@package", *config.get("initialize", [])]
    if isinstance(config["network_def"], dict):  # the verifier and the exporters skip `initialize`
        config["network_def"] = {"_requires_": "@package", **config["network_def"]}
    return config
