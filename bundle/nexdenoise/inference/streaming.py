"""Pass a volume through a convolutional network in thin slabs along x, with no overlap and no seams.

Only a padded convolution needs voxels beyond its own slab: the nearest plane of each neighbour. So it runs one slab
behind its input, and each result is kept only until its last use. Memory then grows with the size of a plane, and not
with that of the volume.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn

from nexdenoise.inference import winograd
from nexdenoise.networks import MultiChannelNet, NoiseUNet

_ONES = (1, 1, 1)
_LOCAL_LAYERS = (nn.Conv3d, nn.BatchNorm3d, nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.Sequential)


def can_stream(network: nn.Module) -> bool:
    """Whether it is a shipped kind of network as we built it. Users' layers and hooks may need the whole volume."""

    def is_unchanged(layer: nn.Module) -> bool:
        is_ours = type(layer) in _LOCAL_LAYERS or type(layer).__module__.startswith("nexdenoise.networks.")
        is_wrapped = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
        return is_ours and not is_wrapped and getattr(layer, "padding", _ONES) in ((0, 0, 0), _ONES)

    has_global_hooks = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    is_shipped = type(network) in (NoiseUNet, MultiChannelNet)
    return is_shipped and not has_global_hooks and all(map(is_unchanged, network.modules()))


def stream(
    network: Callable[[Any], Any], slabs: Sequence[Tensor], device: torch.device | str = "cpu"
) -> Iterator[Tensor]:
    """The slabs of `network(torch.cat(slabs, 2))`, in order.

    Args:
        network: may mix voxels along x only by `nn.Conv3d` with a padding of 1, or within blocks that no slab cuts.
            It must not change a tensor in place that another operation reads too, since that one may run later.
        slabs: each (batch, channel, x, y, z), and all but the last equally thick.
        device: the network's. Each slab goes there in its turn.
    """
    operations, output = _record(network, len(slabs))
    source, *others = operations.values()
    for turn in range(len(slabs) + output.delay):
        if turn < len(slabs):
            source.results[turn] = slabs[turn].to(device)
        for operation in others:
            if 0 <= (index := turn - operation.delay) < len(slabs):
                operation.run(index, operations)
        if turn >= output.delay:
            yield output.results.pop(turn - output.delay)


class _Convolution:
    """A 3³ convolution of slab after slab, in a volume so many `slabs` long."""

    def __init__(self, slabs: int, weight: Tensor, bias: Tensor | None, groups: int) -> None:
        self.slabs, self.weight, self.bias, self.groups = slabs, weight, bias, groups
        self.convolve: winograd.Convolution | None = None
        self.plane_before: Tensor | None = None

    def __call__(self, slab: Tensor, following: Tensor | None) -> Tensor:
        last = slab[:, :, -1:]
        before = torch.zeros_like(last) if self.plane_before is None else self.plane_before
        after = torch.zeros_like(last) if following is None else following[:, :, :1]
        self.convolve, self.plane_before = self.convolve or self._fastest_for(slab), last.clone()
        return self.convolve(torch.cat([before, slab, after], 2))

    def _fastest_for(self, slab: Tensor) -> winograd.Convolution:
        weight, bias, groups, (x, y, z) = self.weight, self.bias, self.groups, slab.shape[2:]
        if slab.is_cpu and torch.is_autocast_enabled("cpu"):
            if winograd.pairs_are_faster(weight):
                return winograd.by_pairs(weight, bias)
        elif slab.is_cpu and winograd.tiles_are_faster(weight, (x * self.slabs, y, z)):
            return winograd.by_tiles(weight, bias, (x, y, z), padding=0)
        return lambda padded: torch.conv3d(padded, weight, bias, _ONES, (0, 1, 1), _ONES, groups)


@dataclass(eq=False)
class _Operation:
    node: Any  # an fx.Node
    delay: int  # the slabs by which it runs behind the network's input
    convolution: _Convolution | None
    results: dict[int, Any] = field(default_factory=dict)  # by slab
    last_user_of: list[dict[int, Any]] = field(default_factory=list)  # the `results` that no later operation needs

    def run(self, index: int, operations: dict[fx.Node, "_Operation"]) -> None:
        node = self.node
        arguments, keywords = fx.map_arg((node.args, node.kwargs), lambda one: operations[one].results[index])
        if self.convolution:
            self.results[index] = self.convolution(arguments[0], operations[node.args[0]].results.get(index + 1))
        elif node.op == "call_method":
            self.results[index] = getattr(arguments[0], node.target)(*arguments[1:], **keywords)
        else:
            self.results[index] = node.target(*arguments, **keywords)
        for results in self.last_user_of:
            del results[index]


class _Recorder(fx.proxy.GraphAppendingTracer):
    """Keeps weights as they are. `fx.symbolic_trace` would patch all modules, also those that other threads run."""

    def create_arg(self, value: Any) -> Any:
        return value if isinstance(value, Tensor) else super().create_arg(value)

    def to_bool(self, obj: fx.Proxy) -> bool:
        # BatchNorm3d asks whether `input.dim() != 5`. Any other branch on a tensor is an error.
        return False if [one.target for one in obj.node.all_input_nodes] == ["dim"] else super().to_bool(obj)


def _record(network: Callable[[Any], Any], slabs: int) -> tuple[dict[fx.Node, _Operation], _Operation]:
    """The operations of a forward pass, from its input on, and the one that gives its output."""
    graph = fx.Graph()
    output = network(fx.Proxy(graph.placeholder("image"), _Recorder(graph))).node
    operations: dict[fx.Node, _Operation] = {}
    for node in graph.nodes:
        convolution = None
        if node.target is torch.conv3d and len(node.args) == 7:  # as nn.Conv3d calls it
            _, weight, bias, _, padding, _, groups = node.args
            convolution = _Convolution(slabs, weight, bias, groups) if any(padding) else None
        delay = max((operations[one].delay for one in node.all_input_nodes), default=0)
        operations[node] = _Operation(node, delay + 1 if convolution else delay, convolution)
    last_users: dict[fx.Node, _Operation] = {}
    for operation in sorted(operations.values(), key=lambda operation: operation.delay):  # as they meet each slab
        last_users |= dict.fromkeys((operation.node, *operation.node.all_input_nodes), operation)
    del last_users[output]
    for node, user in last_users.items():
        user.last_user_of.append(operations[node].results)
    return operations, operations[output]
