"""Writes ONNX models beside what they should give, for tests/suite/onnx/cases.rs."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import Tensor, nn

Array = NDArray[Any]
onnxruntime.set_default_logger_severity(3)


def expect(model: Path, images: Array, **fields: object) -> None:
    """Describes `model` on `images`, which are [n, c, h, w]. Arrays among the fields are flattened."""
    shape = dict(zip(("channels", "height", "width"), images.shape[1:], strict=True))
    fields = {"shape": shape, "images": images.transpose(0, 2, 3, 1), **fields}
    flat = {key: value.ravel().tolist() if isinstance(value, np.ndarray) else value for key, value in fields.items()}
    model.with_suffix(".json").write_text(json.dumps(flat, separators=(",", ":")) + "\n")


def as_pytorch(network: nn.Module, images: Array, precision: torch.dtype = torch.float64) -> dict[str, Array]:
    """The logits of `network`, and its gradient of the cross-entropy for class 0, as a case's fields."""
    inputs = torch.tensor(images, dtype=precision, requires_grad=True)
    logits = copy.deepcopy(network).to(precision)(inputs)
    (gradient,) = torch.autograd.grad(-logits.log_softmax(1)[:, 0].sum(), inputs)
    assert gradient.any(), "there is no gradient to compare"
    return {"logits": logits.detach().numpy(), "gradient": gradient.permute(0, 2, 3, 1).numpy()}


def expect_as_pytorch(model: Path, images: Array, network: nn.Module, **fields: object) -> None:
    """Expects what `network` gives in f64."""
    expect(model, images, **as_pytorch(network, images), **fields)


def export(
    network: nn.Module, example: Tensor, path: Path, *, new: bool, opset: int, any_batch: bool, optimize: bool = True
) -> None:
    """Runs one of PyTorch's two exporters. The new one puts large weights in a side file."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch: dict[str, Any] = {"dynamic_shapes": ({0: "n"},)} if new else {"dynamic_axes": {"x": {0: "n"}}}
    options = batch if any_batch else {}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (example,),
            path,
            input_names=["x"],
            opset_version=opset,
            dynamo=new,
            optimize=optimize,
            verbose=False,
            **options,
        )


def run(model: onnx.ModelProto | Path, inputs: Array) -> Array:
    """ONNX Runtime's output."""
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString())
    return np.asarray(session.run(None, {session.get_inputs()[0].name: inputs})[0])


class Graph:
    """Builds a graph from the input `x`. Arguments that aren't names become stored tensors."""

    def __init__(self, dims: list[int | str], opset: int) -> None:
        self.dims, self.opset = dims, opset
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[onnx.TensorProto] = []
        self.declared: list[onnx.ValueInfoProto] = []
        self.random = np.random.default_rng(opset)

    def __call__(self, operator: str, *inputs: object, **attributes: Any) -> str:  # noqa: ANN401
        name = f"n{len(self.nodes)}"
        names = [it if isinstance(it, str) else self.store(it) for it in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name=name, **attributes))
        return name

    def store(self, values: object) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.stored.append(numpy_helper.from_array(array, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def weights(self, *dims: int) -> Array:
        return self.random.uniform(-0.7, 0.7, dims)

    def dense(self, x: str, inputs: int, classes: int = 3) -> str:
        return self("Gemm", self("Flatten", x), self.weights(classes, inputs), self.weights(classes), transB=1)

    def model(self, output: str) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.dims)
        scores = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "g", [image], [scores], self.stored, value_info=self.declared)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
