import json
import os
import re
import shutil
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from bundles import write_subjects
from monai.apps.utils import check_hash
from monai.bundle import ConfigParser, load

from nexdenoise import Refusal, __version__
from nexdenoise.integrations.zoo.archive import build_submission, build_zip
from nexdenoise.networks.weights import SHIPPED, find_weights, load_network
from nexdenoise.resources import BUNDLE_ROOT

from .routes import SAME_THREADS, SCRIPTS, TINY_TRAINING, as_flags, assert_same_image, by_command, complex_scan, run

METADATA = json.loads((BUNDLE_ROOT / "configs/metadata.json").read_bytes())
# Each call starts with no trace of the package, as in a new process.
USE_FROM_PYTHON = """
import sys, torch, monai.bundle as bundle
root, path = sys.argv[1] + "/nexdenoise", list(sys.path)

def fresh(function, *args, **options):
    sys.path[:] = path
    for name in [name for name in sys.modules if name.startswith("nexdenoise")]:
        del sys.modules[name]
    result = function(*args, **options)
    assert sys.modules["nexdenoise"].__file__.startswith(root), sys.modules["nexdenoise"]
    return result

configs = {"config_file": root + "/configs/inference.json", "meta_file": root + "/configs/metadata.json"}
fresh(bundle.verify_net_in_out, "network_def", **configs)
for kind, options in {"inference": {}, "train": {"dataset_dir": sys.argv[3], "width": 2}}.items():
    options |= {"config_file": f"{root}/configs/{kind}.json", "output_dir": sys.argv[2] + kind}
    assert fresh(lambda: bundle.create_workflow(workflow_type=kind, **options).check_properties()) == []
files = {}, {"model_file": "models/large.pt"}
networks = [fresh(bundle.load, "nexdenoise", bundle_dir=sys.argv[1], device="cpu", **file) for file in files]
torch.save([network.state_dict() for network in networks], sys.argv[2])
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return build_zip(BUNDLE_ROOT, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def bundle(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    shutil.unpack_archive(archive, folder)
    return folder / "nexdenoise"


def assert_usable_from_python(python, bundle, tmp_path):
    # From the folder above the bundle, `import nexdenoise` would find the bundle itself and not its package.
    data = write_subjects(tmp_path / "data")
    run(python, "-c", USE_FROM_PYTHON, bundle.parent, tmp_path / "loaded.pt", data, cwd=bundle.parent)
    packed = [torch.load(bundle / "models" / file) for file in ("model.pt", "large.pt")]  # the second in float16
    torch.testing.assert_close(torch.load(tmp_path / "loaded.pt"), packed, rtol=0, atol=0, check_dtype=False)


def test_the_zip_has_one_folder_with_the_zoos_files_and_no_strays(archive):
    with zipfile.ZipFile(archive) as file:
        names = file.namelist()
    assert archive.name == f"nexdenoise_v{__version__}.zip"
    assert {name.split("/")[0] for name in names} == {"nexdenoise"}
    wanted = "LICENSE configs/metadata.json configs/inference.json docs/README.md docs/data_license.txt"
    wanted += " models/model.pt models/large.pt models/paper.pt"
    assert {f"nexdenoise/{name}" for name in wanted.split()} <= set(names)
    assert not [name for name in names if re.search(r"\.pyc$|/\.|/scripts/|/tests/|events", name)]


def test_the_submission_has_no_large_file_and_its_links_restore_the_zip(archive, bundle):
    def contents(folder):
        files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file.relative_to(folder): file.read_bytes() for file in files}

    build_submission(archive, "file:///earlier")
    folder = build_submission(archive, "file:///weights/")
    submitted = contents(folder / "nexdenoise")
    assert max(map(len, submitted.values())) <= 1024**2
    for entry in json.loads(submitted.pop(Path("large_files.json")))["large_files"]:
        uploaded = folder / entry["url"].removeprefix("file:///weights/")
        assert check_hash(uploaded, entry["hash_val"], entry["hash_type"])
        submitted[Path(entry["path"])] = uploaded.read_bytes()
    assert submitted == contents(bundle)


def test_the_configs_have_the_zoos_keys(bundle):
    common = "bundle_root device dataset_dir output_dir network_def inferer run"
    training = "train#trainer#max_epochs train#dataset#data train#handlers validate#evaluator validate#dataset#data"
    for name, keys in {"inference": common, "train": f"{common} {training} validate#handlers val_interval"}.items():
        parser = ConfigParser(ConfigParser.load_config_file(bundle / f"configs/{name}.json"))
        assert [key for key in keys.split() if key not in parser] == []


def test_the_model_card_has_the_zoos_headings(bundle):
    headings = re.findall(r"^#+ (.+)", (bundle / "docs/README.md").read_text(), re.MULTILINE)
    wanted = ["Authors", "Tags", "Model Description", "Data", "Performance", "System Configuration", "Limitations"]
    assert [heading for heading in headings if heading in wanted] == wanted


def test_the_metadata_has_the_packages_version_and_dependencies():
    project = tomllib.loads((BUNDLE_ROOT / "pyproject.toml").read_text())["project"]
    assert METADATA["version"] == project["version"] == __version__
    assert __version__ in METADATA["changelog"]
    pins = run(sys.executable, SCRIPTS / "bundle_requirements.py").split()
    assert {pin.split("==")[0] for pin in pins} == {line.split(">=")[0] for line in project["dependencies"]}
    assert set(pins) <= set((BUNDLE_ROOT / "constraints.txt").read_text().split())


def test_the_zip_runs_on_its_own_package(bundle, tmp_path):
    assert_usable_from_python(sys.executable, bundle, tmp_path)


@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("workflow_type", ["train", "inference"])
@pytest.mark.parametrize("model", SHIPPED)
def test_load_returns_the_trained_network_of_the_file(model, workflow_type, monkeypatch):
    monkeypatch.setattr("monai.bundle.workflows._apply_logging_file", lambda _: None)  # it would outlive the test
    file = {"model_file": f"models/{SHIPPED[model]}", "workflow_type": workflow_type, "device": "cpu"}
    loaded = load(BUNDLE_ROOT.name, bundle_dir=BUNDLE_ROOT.parent, **file)
    trained = load_network(find_weights(model))
    image = torch.randn(1, {"default": 5, "large": 5, "paper": 4}[model], 8, 8, 8)
    torch.testing.assert_close(loaded(image), trained(image), rtol=0, atol=0)


def test_damaged_weights_are_not_packed(tmp_path):
    for name in ("configs", "models"):
        shutil.copytree(BUNDLE_ROOT / name, tmp_path / name)
    (tmp_path / "models/paper.pt").write_bytes(b"cut short")
    with pytest.raises(Refusal, match=r"paper\.pt: not a nexdenoise weights file"):
        build_zip(tmp_path, tmp_path / "dist")
    assert not list(tmp_path.glob("dist/*"))


@pytest.mark.integration
class TestInACleanEnvironment:
    @pytest.fixture(scope="class")
    @staticmethod
    def python(python_of):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("PYTHONPATH", raising=False)  # it may name a checkout
            assert "No module named" in run(python_of("zoo"), "-c", "import nexdenoise", status=1)
            yield python_of("zoo")

    @pytest.fixture(scope="class")
    @staticmethod
    def downloaded(python, tmp_path_factory):
        dist, folder = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("downloads")
        run(sys.executable, SCRIPTS / "build_zip.py", "--output", dist, PYTHONPATH=str(BUNDLE_ROOT / "bundle"))
        with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=dist)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/nexdenoise_v{__version__}.zip"
            flags = as_flags({"name": "nexdenoise", "url": url, "bundle_dir": folder})
            run(python, "-m", "monai.bundle", "download", *flags, no_proxy="127.0.0.1")
            server.shutdown()
        return folder / "nexdenoise"

    @pytest.mark.parametrize("model", ["default", "large"])
    def test_inference_gives_the_command_lines_image(self, python, downloaded, tmp_path, model):
        scan = complex_scan(tmp_path / "scans")
        flags = {"config_file": "configs/inference.json", "dataset_dir": scan.parent, "output_dir": tmp_path / "out"}
        flags |= {} if model == "default" else {"model": model}
        run(python, "-m", "monai.bundle", "run", "inference", *as_flags(flags), cwd=downloaded, **SAME_THREADS)
        expected = by_command([scan], tmp_path / "expected.nii", "--model", model)
        assert_same_image(tmp_path / "out/knee_denoised.nii.gz", expected)

    def test_training_and_evaluation_run_from_another_folder(self, python, downloaded, tmp_path):
        def bundle(name, config, **options):
            flags = {"config_file": downloaded / "configs" / config, "dataset_dir": data, "output_dir": "run"}
            run(python, "-m", "monai.bundle", "run", name, *as_flags(flags | options), cwd=tmp_path)

        data = write_subjects(tmp_path / "data")
        bundle("training", "train.json", **TINY_TRAINING)
        bundle("evaluation", "evaluate.json", model="run/model.pt", crop_size=16)
        assert len((tmp_path / "run/metrics.csv").read_text().splitlines()) == 3

    def test_load_and_verify_net_in_out(self, python, downloaded, tmp_path):
        assert_usable_from_python(python, downloaded, tmp_path)


@pytest.mark.skipif("MONAI_META_SCHEMA" not in os.environ, reason="MONAI_META_SCHEMA names no copy of MONAI's schema")
def test_verify_metadata(bundle):
    flags = {"meta_file": bundle / "configs/metadata.json", "filepath": Path(os.environ["MONAI_META_SCHEMA"])}
    assert flags["filepath"].is_file()  # or MONAI would download it
    assert "verified with no error" in run(sys.executable, "-m", "monai.bundle", "verify_metadata", *as_flags(flags))
