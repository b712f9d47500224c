"""Start MONAI Label's server on the loopback address, and delete the uploaded scans when it stops."""

import signal
import tempfile
from pathlib import Path

from monailabel.config import settings
from monailabel.main import Main

from nexdenoise.errors import Refusal
from nexdenoise.inference.devices import choose_device
from nexdenoise.networks.weights import find_weights, load_network

HOST = "127.0.0.1"


def serve(port: int, studies: Path | None, model: str | None, device: str | None) -> None:
    """Serve `model` on `port` until interrupted. Clients can name the scans in `studies` instead of posting them."""
    weights = find_weights(model).resolve()
    load_network(weights, choose_device(device))  # bad weights are refused now, not at the first request
    if studies is not None and not studies.is_dir():
        raise Refusal(f"{studies}: no such folder. Give --studies a folder of NIfTI or NRRD scans, or leave it out.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM also removes the uploads
    # Label writes its logs into the app's folder, and leaves a refused upload in the temporary one.
    with tempfile.TemporaryDirectory(prefix="nexdenoise-label-") as app:
        tempfile.tempdir = app
        Path(app, "main.py").write_text("from nexdenoise.integrations.label.app import DenoiseApp\n")
        Path(app, "studies").mkdir()
        _restrict_label(Path(app), port)
        command = ["start_server", "--host", HOST, "--port", str(port), "--app", app]
        command += ["--studies", str(studies.resolve() if studies else Path(app, "studies"))]
        command += ["--conf", "weights", str(weights), *(["--conf", "device", device] if device else [])]
        command += ["--verbose", "WARNING"]  # INFO lists file names, which can name patients
        label = Main(loglevel="WARNING")
        label.action_start_server(label.args_parser().parse_args(command))


def _restrict_label(app: Path, port: int) -> None:
    for unused in ("TASKS_TRAIN", "TASKS_STRATEGY", "TASKS_SCORING", "TASKS_BATCH_INFER", "TRACKING_ENABLED"):
        setattr(settings, f"MONAI_LABEL_{unused}", False)
    settings.MONAI_LABEL_CORS_ORIGINS = [f"http://{HOST}:{port}"]  # by default any web page may read the scans
    settings.MONAI_LABEL_SESSION_PATH = str(app / "sessions")
