"""ONNX graphs of a network's three steps, traced from the one torch definition."""

import logging
import warnings
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from ar_sdk.models.config import CONFIGS, WINDOW, Config
from ar_sdk.models.registry import packaged
from ar_sdk.models.weight_files import graph_path
from ar_sdk.networks.alpha_refine import Located, Network, build

INPUTS = {"locate": ["crops", "reference"], "pool": ["keys", "boxes"], "segment": ["crops", "fused"]}
OUTPUTS = {"locate": list(Located._fields), "pool": ["references"], "segment": ["logits"]}


class _Step(nn.Module):
    def __init__(self, network: Network, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, *inputs: Tensor) -> Tensor | Located:
        return getattr(self.network, self.name)(*inputs)


class _Whole(nn.Module):
    """Crops and a reference to boxes, scores and mask logits; and each crop's middle as a reference for later crops."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        crops, reference = inputs
        found = self.network.locate(crops, reference.repeat(1, self.network.config.templates, 1, 1))
        middle = torch.zeros_like(found.boxes) + 0.5 + torch.tensor([-1, -1, 1, 1]) / (2 * WINDOW)
        return (
            found.boxes,
            found.scores,
            self.network.segment(crops, found.fused),
            self.network.pool(found.keys, middle),
        )


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter's remarks are about torch's own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _examples(network: Network) -> dict[str, Tensor]:
    if not network.config.exportable:
        raise ValueError("Only a network with pixel-wise correlation and no branch selector can be exported.")
    examples = network.blank_inputs(2)
    return examples | network.locate(**examples)._asdict()


def _trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], detached: Set[str] = frozenset()
) -> onnx.ModelProto:
    """The graph, with a dynamic batch. It only names the `detached` weights."""
    with quietly():
        program = torch.onnx.export(
            module.eval(),
            tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
            opset_version=18,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for name in sorted(detached & set(graph.initializers)):  # as inputs they are not folded into other constants
        value = graph.initializers.pop(name)
        value.const_value = None
        graph.inputs.append(value)
    onnxscript.optimizer.optimize(program.model)
    model = program.model_proto
    used = {name for node in model.graph.node for name in node.input}
    for entry in [entry for entry in model.graph.input if entry.name in detached]:
        model.graph.input.remove(entry)
        if entry.name in used:
            kind = entry.type.tensor_type
            tensor = model.graph.initializer.add(
                name=entry.name, data_type=kind.elem_type, data_location=onnx.TensorProto.EXTERNAL
            )
            tensor.dims.extend(size.dim_value for size in kind.shape.dim)
            tensor.external_data.add(key="location", value="weights")
    # The exporter records stack traces, with the paths of the machine that it ran on.
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del item.metadata_props[:]
    return model


def export_step(network: Network, step: str, *, weights: bool = True) -> onnx.ModelProto:
    """One of `locate`, `pool` and `segment`. Without `weights` it serves every weight file of the same Config."""
    examples = _examples(network)
    detached = set() if weights else {f"network.{name}" for name in network.state_dict()}
    return _trace(_Step(network, step), {name: examples[name] for name in INPUTS[step]}, OUTPUTS[step], detached)


def export_whole(network: Network) -> onnx.ModelProto:
    """The graph that `ar-sdk export` writes: see `_Whole`."""
    examples = _examples(network)
    inputs = {"crops": examples["crops"], "reference": examples["reference"][:, : network.key_channels]}
    return _trace(_Whole(network), inputs, ["boxes", "scores", "masks", "as_reference"])


def package_graphs() -> None:
    """Rewrite the packaged graphs: of the default network, wide and pruned, and of those that 0.3 trained."""
    for old in packaged("").glob("resnet*.onnx"):
        old.unlink()
    current = CONFIGS["fast"]
    for config in (current, replace(current, backbone="resnet16-thin"), Config(), Config(backbone="resnet16-thin")):
        network = build(config).eval().requires_grad_(False)
        for step in INPUTS:
            graph = export_step(network, step, weights=False)
            graph_path(network.config, network.state_dict(), step).write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    package_graphs()
