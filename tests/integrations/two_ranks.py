"""Started by torchrun: runs the real configs in each process, and saves what that process saw."""

import sys
from pathlib import Path

import ignite.distributed as idist
import torch
from bundles import workflow
from ignite.engine import Events

from nexdenoise import Refusal
from nexdenoise.training import memory, ranks

TINY = {"width": 4, "patch_size": 12, "batch_size": 2, "epochs": 2, "validation_patches": 2}
SHORT = {"steps_per_epoch": 3, "patch_shapes": [[16, 16, 12], [12, 12, 16]], "shape_phantoms": 0}
NARROW = {"validation_shapes": [[16, 16, 12]], "network_def#coarse_width": 4, "network_def#blocks": 1}
NARROW |= {"initial_weights": "", "teacher": "default", "patch_size": 14}


class Killed(BaseException):
    pass


def train(folder, name, *overlays, killed_at=None):
    options = (
        TINY
        | (SHORT | NARROW if overlays else {})
        | {"dataset_dir": str(folder / "data"), "output_dir": str(folder / name)}
    )
    # Clocks differ between ranks, so here only the second one ever finds a checkpoint due.
    options["checkpoints#every_seconds"] = "$0 if @rank else 1000"
    flow = workflow("train", *overlays, "multi_gpu_train", device="cpu", workflow_type="train", **options)
    trainer, evaluator, network = map(
        flow.parser.get_parsed_content, ("train#trainer", "validate#evaluator", "network")
    )
    seen = {"steps": [], "patches": [], "scores": [], "wrapper": type(trainer.network).__name__}
    seen["missing properties"] = flow.check_properties()

    @trainer.on(Events.ITERATION_STARTED)
    def watch():
        if trainer.state.iteration == killed_at:
            raise Killed
        seen["steps"].append(trainer.state.iteration)
        seen["patches"] += [float(patch.abs().sum()) for patch in trainer.state.batch["label"]]

    evaluator.add_event_handler(
        Events.COMPLETED, lambda: seen["scores"].append(float(evaluator.state.metrics["validation_score"]))
    )
    try:
        flow.run()
    except Killed:
        ranks.gather(None)  # wait for the writer
    seen["places"] = None if overlays else places(trainer.data_loader.dataset)
    return seen | {"weights": network.state_dict()}


def places(batches):
    """The cubes of one epoch."""
    batches._pair = int
    return [int(cube) for step in range(len(batches)) for cube in batches[step]]


def evaluate(folder):
    options = {"dataset_dir": str(folder / "data"), "output_dir": str(folder / "scores"), "crop_size": 16}
    flow, names = workflow("evaluate", "multi_gpu_evaluate", device="cpu", **options), []
    evaluator = flow.parser.get_parsed_content("validate#evaluator")
    evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: names.append(evaluator.state.batch["name"]))
    flow.run()
    return names


def refusal_of_one_case():
    try:
        ranks.own_share(["only"])
    except Refusal as refusal:
        return str(refusal)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    seen = {"paper": train(folder, "paper"), "default": train(folder, "default", "train_default")}
    train(folder, "resumed default", "train_default", killed_at=5)
    seen["resumed default"] = train(folder, "resumed default", "train_default")
    train(folder, "resumed paper", killed_at=2)
    seen["resumed paper"] = train(folder, "resumed paper")
    seen["evaluated"] = evaluate(folder)
    memory.free_memory = lambda _: (48, 16)[idist.get_rank()] * 2**30
    seen["fitted"] = memory.fit_batch(8, 64, 64, "cpu")
    seen["refusal"] = refusal_of_one_case()
    torch.save(seen, folder / f"rank{idist.get_rank()}.pt")
    ranks.leave()
