"""The MONAI Label app, with one inference task.

Label's own bundle app is not used: it silently resizes results, and serves weights that do not fit the network.
"""

import tempfile
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from nexdenoise import __version__
from nexdenoise.errors import Refusal
from nexdenoise.integrations.label.request import DEFAULT_PARAMS, answer

_DESCRIPTION = "Remove noise from 3D MRI. For research; not a medical device."


class DenoiseTask(InferTask):
    def __init__(self, weights: Path, device: str | None) -> None:
        super().__init__(InferType.OTHERS, labels=None, dimension=3, description=_DESCRIPTION, config=DEFAULT_PARAMS)
        self.weights, self.device = weights, device

    def is_valid(self) -> bool:
        return self.weights.is_file()

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        try:
            image, record = answer(request, self.weights, self.device, Path(tempfile.gettempdir()))
        except Refusal as refusal:
            # Any other error would reach the client as a bare "Internal Server Error".
            raise HTTPException(status_code=422, detail=str(refusal)) from None
        return str(image), record


class DenoiseApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        super().__init__(app_dir, studies, conf, name="nexdenoise", description=_DESCRIPTION, version=__version__)

    def init_infers(self) -> dict[str, InferTask]:
        return {"denoise": DenoiseTask(Path(self.conf["weights"]), self.conf.get("device"))}
