"""Count the kernel launches, copies and synchronisations that denoising one scan asks of a GPU.

It needs no GPU: the pipeline runs on the tests' simulated one. Each ATen operation that computes counts as one launch,
though a few, such as a sort or a solver, launch several kernels on a real card.
"""

import argparse
import importlib
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from benchmark import write_scan
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nexdenoise.inference import load_pipeline
from nexdenoise.io import read_scan

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/gpu"))
simulated: Any = importlib.import_module("simulated")  # mypy would take it for the scoreboard's module of that name

# These return a value or a size to Python, or check for an error, so the CPU waits for the GPU.
_WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_linalg_check_errors", "quantile")
_FREE = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "detach", "promote_types")


class Counts(TorchDispatchMode):
    """Counts by kind and by the function of the package that asked."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: Counter[tuple[str, str]] = Counter()
        self.is_on_gpu = False

    def add(self, kind: str) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(None) if "nexdenoise" in frame.f_code.co_filename)
        caller = next(
            (
                one.f_code
                for one in frames
                if not one.f_code.co_filename.endswith(("filters.py", "slabs.py", "complex_parts.py"))
            ),
            None,
        )
        self.seen[kind, f"{Path(caller.co_filename).stem}.{caller.co_name}" if caller else ""] += 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.partition(".")[0]
        if self.is_on_gpu and not func.is_view and not name.startswith(_FREE):
            has_mask = name.startswith("index") and any(
                getattr(index, "dtype", None) == torch.bool for index in tree_leaves(args[1:2])
            )
            if name in _WAITS or has_mask:
                self.add("synchronisations")
            if name != "_local_scalar_dense":
                self.add("launches")
        return func(*args, **(kwargs or {}))


def counting_gpu(counts: Counts) -> type:
    class CountingGpu(simulated.SimulatedGpu):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name, kwargs = getattr(function, "__name__", ""), kwargs or {}
            inputs = [
                simulated.is_on_gpu(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)
            ]
            counts.is_on_gpu = name not in ("to", "cpu") and (any(inputs) or "cuda" in str(kwargs.get("device")))
            result = super().__torch_function__(function, types, args, kwargs)
            is_moved = name in ("to", "cpu") and simulated.is_on_gpu(result) != inputs[0]
            if is_moved or (counts.is_on_gpu and name in ("tolist", "tensor", "new_tensor")):
                counts.add("copies")
                counts.add("synchronisations")
            elif name == "to" and inputs[0] and result is not args[0]:
                counts.add("launches")
            counts.is_on_gpu = False
            return result

    return CountingGpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[168, 168, 168])
    parser.add_argument("--model", default="default")
    parser.add_argument("--callers", type=int, default=0, help="also list so many functions that ask for most")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_scan(arguments.shape, Path(folder, "scan.nii"))
        scan = read_scan([Path(folder, "scan.nii")])
    counts = Counts()
    with simulated.simulated_gpu(counting_gpu(counts)):
        pipeline = load_pipeline(arguments.model, "cuda")
        pipeline(scan)  # fills the caches of filters, as any earlier scan of this size does
        counts.seen.clear()
        with counts:
            pipeline(scan)
    for kind in ("launches", "copies", "synchronisations"):
        own = Counter({caller: count for (one, caller), count in counts.seen.items() if one == kind})
        print(
            f"{own.total()} {kind}",
            *(f"    {n:5} {caller}" for caller, n in own.most_common(arguments.callers)),
            sep="\n",
        )


if __name__ == "__main__":
    main()
