"""Writes ONNX's conformance cases for the operators that a classifier might use, each wrapped as a classifier."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import compose, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_cases import Array, Graph, expect

OPERATORS = """
    Abs Add Cast CastLike Ceil Clip Cos Div Dropout Equal Erf Exp Expm1 Floor Greater GreaterOrEqual Identity Less
    LessOrEqual Log Log1p Max Mean Min Mod Mul Neg Pow Reciprocal Round Sign Sin Sqrt Sub Sum Where
    Celu Elu GeGLU Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink Sigmoid Softplus Softsign SwiGLU
    Swish Tanh ThresholdedRelu LogSoftmax Softmax
    CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare
    BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN
    MeanVarianceNormalization RMSNormalization
    Attention Conv ConvTranspose Einsum Gemm MatMul RotaryEmbedding
    AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool
    Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Pad Reshape Resize Slice SpaceToDepth Split
    Squeeze Tile Transpose Trilu Unsqueeze Upsample
    DequantizeLinear QuantizeLinear
"""
# Its expected outputs are given to four digits, and ONNX's own evaluator is 1.6e-4 from them.
ROUNDED = ["averagepool_2d_ceil_last_window_starts_on_pad"]


def wrap(case: onnx.ModelProto, inputs: list[Array], cut: list[int], repeats: int) -> onnx.ModelProto:
    """Cuts the inputs numbered in `cut` from one row, stores the others, and joins the outputs into one row."""
    inner, start = compose.add_prefix_graph(case.graph, "case/"), 0
    graph = Graph([1, sum(inputs[number].size for number in cut)], case.opset_import[0].version)
    for number, (declared, values) in enumerate(zip(inner.input, inputs, strict=True)):
        if number not in cut:
            graph.stored.append(numpy_helper.from_array(values, declared.name))
            continue
        bounds = {"starts": [start], "ends": [start := start + values.size], "axes": [1]}
        if len(cut) == 1:
            piece = "x"
        else:
            piece = graph("Slice", "x", **bounds) if graph.opset < 10 else graph("Slice", "x", *bounds.values())
        graph("Reshape", piece, np.array(values.shape, np.int64))
        graph.nodes[-1].output[0] = declared.name
    graph.nodes.extend(inner.node)
    rows = [graph("Reshape", graph("Cast", it.name, to=onnx.TensorProto.FLOAT), [1, -1]) for it in inner.output]
    row = graph("Concat", *rows * repeats, axis=1) if len(rows) * repeats > 1 else rows[0]
    # The importer would drop a final softmax or sigmoid.
    model = graph.model(graph("Neg", graph("Neg", row)))
    model.ir_version = max(model.ir_version, case.ir_version)
    return model


def joined(arrays: list[Array]) -> Array:
    return np.concatenate([it.astype(np.float64).ravel() for it in arrays])


def write_case(folder: Path, name: str, case: onnx.ModelProto, inputs: list[Array], outputs: list[Array]) -> None:
    """The image gives the first float input, and in a second case all of them."""
    floats = [number for number, values in enumerate(inputs) if values.dtype == np.float32 and values.size]
    for label, cut in {name: floats[:1], f"{name}-all": floats[1:] and floats}.items():
        if not cut or not all(it.size for it in outputs):
            continue
        image, scores = joined([inputs[number] for number in cut]), joined(outputs)
        # An error is a share of the largest score, so some score must not be zero.
        if np.isfinite(image).all() and np.isfinite(scores).all() and scores.any():
            path, repeats = folder / f"{label}.onnx", 2 if scores.size == 1 else 1
            onnx.save(wrap(case, inputs, cut, repeats), path)
            expect(path, image.reshape(1, -1, 1, 1), logits=np.tile(scores, repeats), may_be_refused=True)


def write_node_cases(folder: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = {case.name.removeprefix("test_"): case for case in collect_testcases()}
    for name, case in cases.items():
        # An expanded case spells its operator in simpler ones, whichever those are.
        plain = cases.get(name.partition("_expanded")[0], case).model
        assert plain and case.model and case.data_sets
        sides = [
            [numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else it for it in side]
            for side in case.data_sets[0]
        ]
        has_only_tensors = all(isinstance(it, np.ndarray | np.generic) for side in sides for it in side)
        if (
            has_only_tensors
            and name not in ROUNDED
            and all(node.op_type in OPERATORS.split() for node in plain.graph.node)
        ):
            inputs, outputs = ([np.asarray(it) for it in side] for side in sides)
            write_case(folder, name, case.model, inputs, outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write_node_cases(folder)


if __name__ == "__main__":
    main()
