"""Writes tests/fixtures/onnx: tiny graphs in each exporter's style with ONNX Runtime's logits, and graphs to refuse."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx_cases import Graph, expect, run

FOLDER = Path(__file__).parents[1] / "fixtures" / "onnx"


def save(name: str, g: Graph, logits: str, shape: tuple[int, int, int], layers: str | None, **options: object) -> None:
    """`last` feeds images channels last, and `output` names a softmax after the logits."""
    batch = g.dims[0] if isinstance(g.dims[0], int) else 1
    images = (g.random.integers(0, 65, (2 * batch, *shape)) / 64).astype(np.float32)
    fed = images.transpose(0, 2, 3, 1) if options.pop("last", False) else images
    dims = [side if isinstance(side, int) else own for side, own in zip(g.dims[1:], fed.shape[1:], strict=False)]
    expected = np.stack([run(g.model(logits), part.reshape(batch, *dims)) for part in np.split(fed, 2)])
    model, path = g.model(str(options.pop("output", logits))), FOLDER / f"{name}.onnx"
    side = name == "side-file"
    onnx.save(model, path, save_as_external_data=side, location="side-file.weights", size_threshold=0)
    expect(path, images, logits=expected, layers=layers, **options)


def tf2onnx() -> None:
    g = Graph(["unk__1", 7, 6, 3], 15)
    x = g("Sub", g("Mul", "x", 2.0), np.array([0.4, 0.5, 0.6]))
    x = g("Transpose", g("Pad", x, [0, 0, 1, 0, 0, 2, 1, 0]), perm=[0, 3, 1, 2])
    x = g("Conv", x, g.weights(4, 3, 3, 3), strides=[2, 1], auto_pad="VALID")
    x = g("Transpose", x, perm=[0, 2, 3, 1])
    x = g("Relu", g("Add", x, g.weights(4)))
    x = g("Add", x, g("Tanh", g("Add", g("MatMul", x, g.weights(4, 4)), g.weights(4))))
    pooled = g("MatMul", g("ReduceMean", x, axes=[1, 2], keepdims=0), g.weights(4, 3))
    batch = g("Slice", g("Cast", g("Shape", x), to=onnx.TensorProto.INT32), [0], [1], [0])
    dims = g("Cast", g("Concat", batch, np.array([96], np.int32), axis=0), to=onnx.TensorProto.INT64)
    x = g("Add", g("Add", g("MatMul", g("Reshape", x, dims), g.weights(96, 3) / 4), g.weights(3)), pooled)
    layers = "map scale conv relu conv map add sum map dense dense add"
    save("tf2onnx", g, x, (3, 7, 6), layers, last=True, output=g("Identity", g("Softmax", x)))


def cntk() -> None:
    g = Graph([1, 1, 7, 7], 8)
    x = g("Conv", g("Div", "x", 255.0), 255 * g.weights(2, 1, 4, 4), auto_pad="SAME_UPPER", kernel_shape=[4, 4])
    x = g("MaxPool", g("Relu", g("Add", x, g.weights(2, 1, 1))), kernel_shape=[3, 3], strides=[3, 3])
    x = g("MatMul", g("Reshape", x, [1, 8]), g("Reshape", g.weights(2, 2, 2, 3), [8, 3]))
    save("cntk", g, g("Add", x, g.weights(1, 3)), (1, 7, 7), "map conv relu max-pool dense")


def old_pytorch() -> None:
    def normalised(x: str, channels: int) -> str:
        statistics = (g.weights(channels) + 1 for _ in range(4))
        return g("BatchNormalization", x, *statistics, epsilon=0.01, momentum=0.9)

    g = Graph([3, 2, 6, 5], 9)
    stem = g("LeakyRelu", normalised(g("Conv", "x", g.weights(4, 2, 2, 2), dilations=[2, 1]), 4), alpha=0.1)
    x = g("Conv", normalised(stem, 4), g.weights(4, 2, 3, 3), g.weights(4), group=2, pads=[1, 1, 1, 1])
    x = g("Pad", g("Sigmoid", g("Sub", x, stem)), pads=[0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    x = g("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = g("Conv", normalised(x, 4), g.weights(2, 2, 2, 2), group=2)
    batch = g("Unsqueeze", g("Gather", g("Shape", x), 0, axis=0), axes=[0])
    x = g("Dropout", g("Reshape", x, g("Concat", batch, [-1], axis=0)), ratio=0.5)
    x = g("Gemm", x, g.weights(8, 3), g.weights(3), alpha=0.5, beta=2.0)
    layers = "conv map scale conv map map gather average-pool conv dense map"
    save("old-pytorch", g, x, (2, 6, 5), layers, output=g("Log", g("Softmax", x, axis=1)))


def moves() -> None:
    g = Graph(["n", 3, 4, 6], 21)
    x = g("Sub", g.weights(3, 4, 6), g("Gather", "x", [2, 1, 0], axis=1))
    x = g("Conv", g("Transpose", x, perm=[0, 1, 3, 2]), g.weights(4, 3, 2, 2), auto_pad="SAME_LOWER")
    shuffled = g("Reshape", g("Transpose", g("Reshape", x, [0, 2, 2, 6, 4]), perm=[0, 2, 1, 3, 4]), [-1, 4, 6, 4])
    x = g("Slice", g("Add", x, shuffled), [-1, 0], [-100, 100], [2, 3], [-2, 2])
    x = g("Pad", x, [1, 0, 0, 2], 0.5, [1, -1])
    x = g("Squeeze", g("Unsqueeze", g("ReduceMean", x, [-1]), [1]), [1, 4])
    save("moves", g, g.dense(x, 15), (3, 4, 6), None)


def attention() -> None:
    """The batch moves behind the tokens, and then shares an axis with the heads, as in PyTorch's own layer."""
    g = Graph([2, 3, 4, 6], 17)
    x = g("Reshape", g("Conv", "x", g.weights(8, 3, 2, 2), strides=[2, 2]), [2, 8, 6])
    x = g("Concat", g("Expand", g.weights(1, 1, 8), [2, 1, 8]), g("Transpose", x, perm=[0, 2, 1]), axis=1)
    x = g("Add", x, g.weights(7, 8))
    normed = g("Transpose", g("LayerNormalization", x, g.weights(8) + 1, g.weights(8)), perm=[1, 0, 2])
    packed = g("Add", g("MatMul", normed, g.weights(8, 24)), g.weights(24))
    q, k, v = (g("Reshape", g("Slice", packed, [at], [at + 8], [2]), [7, 4, 4]) for at in (0, 8, 16))
    scores = g("MatMul", g("Transpose", q, perm=[1, 0, 2]), g("Transpose", k, perm=[1, 2, 0]))
    mask = np.triu(np.full((7, 7), -np.inf), 3)
    mixed = g("MatMul", g("Softmax", g("Add", g("Mul", scores, 0.5), mask)), g("Transpose", v, perm=[1, 0, 2]))
    mixed = g("Gemm", g("Reshape", g("Transpose", mixed, perm=[1, 0, 2]), [14, 8]), g.weights(8, 8), g.weights(8))
    x = g("Add", x, g("Transpose", g("Reshape", mixed, [7, 2, 8]), perm=[1, 0, 2]))
    x = g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)), 0.5)
    save("attention", g, g.dense(g("Gather", x, 0, axis=1), 8), (3, 4, 6), None)


def branches() -> None:
    g = Graph(["n", 3, 3, 4], 19)
    x = g("Resize", "x", "", "", [1, 3, 6, 6], mode="linear")
    x = g("HardSwish", g("Conv", x, 3 * g.weights(8, 3, 1, 1)))
    kept, x = (g("Slice", x, [at], [at + 4], [1]) for at in (0, 4))
    x = g("Conv", x, g.weights(4, 1, 3, 3), g.weights(4), group=4, pads=[1, 1, 1, 1])
    x = g("Mul", x, g("Sigmoid", x))
    x = g("Mul", x, g("HardSigmoid", g("Conv", g("GlobalAveragePool", x), g.weights(4, 4, 1, 1))))
    x = g("Reshape", g("Concat", kept, x, axis=1), [0, 2, 4, 6, 6])
    x = g("Reshape", g("Transpose", x, perm=[0, 2, 1, 3, 4]), [0, 8, 6, 6])
    x = g("Clip", g("Conv", x, g.weights(4, 8, 2, 2), strides=[2, 2]), -0.5, 1.0)
    x = g("Concat", *[g("Resize", x, "", [1.0, 1.0, 2.0, 1.0])] * 7, axis=3)
    save("branches", g, g.dense(x, 504), (3, 3, 4), None)


def norms() -> None:
    g = Graph(["n", 3, 4, 5], 21)
    x = g("GroupNormalization", g("Conv", "x", g.weights(8, 3, 2, 2)), g.weights(8) + 1, g.weights(8), num_groups=2)
    x = g("LRN", g("Gelu", x, approximate="tanh"), size=3, alpha=0.5)
    x = g("PRelu", g("InstanceNormalization", x, g.weights(8) + 1, g.weights(8)), g.weights(8, 1, 1))
    x = g("Div", g("Elu", x), g("Add", g("ReduceL2", x, [1]), 0.1))
    x = g("Mul", g("Softmax", x, axis=1), g("LogSoftmax", x, axis=3))
    x = g("Sub", g("ReduceMax", x, [2], keepdims=0), g("ReduceLogSumExp", x, [2], keepdims=0))
    save("norms", g, g.dense(x, 32), (3, 4, 5), None)


def ensemble() -> None:
    """Its members are so sure that their probabilities round to 0 and 1, so the logits must come from theirs."""
    g = Graph(["n", 1, 2, 2], 18)
    members = [g("Mul", g.dense("x", 4), 300.0) for _ in range(2)]
    stacked = [
        g("Concat", *(g("Unsqueeze", g(operator, it), [0]) for it in members), axis=0)
        for operator in ("Softmax", "LogSoftmax")
    ]
    logits = g("Sub", g("ReduceLogSumExp", stacked[1], [0], keepdims=0), np.log(2))
    save("ensemble", g, logits, (1, 2, 2), None, output=g("ReduceMean", stacked[0], [0], keepdims=0))


def inputs() -> None:
    g = Graph(["n", 24], 13)
    x = g("Transpose", g("Reshape", "x", [-1, 2, 4, 3]), perm=[0, 3, 1, 2])
    save("flat-convolution", g, g.dense(g("Conv", x, g.weights(2, 3, 2, 2)), 6), (3, 2, 4), "conv dense", last=True)
    g = Graph(["n", 12], 13)
    save("flat-colour", g, g.dense("x", 12), (3, 2, 2), "dense", last=True, channels_last=True)
    g = Graph(["n", 3, 4], 13)
    save("no-channel-axis", g, g.dense("x", 12), (1, 3, 4), "dense")
    g = Graph(["n", 3, "h", "w"], 18)
    x = g("Squeeze", g("GlobalAveragePool", g("Conv", "x", g.weights(3, 3, 2, 2))), [2, 3])
    save("any-size", g, x, (3, 5, 4), "conv sum map", output=g("LogSoftmax", x))
    g = Graph(["n", 6, 2, 3], 13)
    save("many-channels", g, g.dense(g("Conv", "x", g.weights(2, 6, 2, 2)), 4), (6, 2, 3), "conv dense")
    g = Graph(["n", 1, 6, 5], 13)
    x = g("ReduceMean", g("Transpose", "x", perm=[0, 1, 3, 2]), axes=[3])
    save("column-means", g, g.dense(x, 5), (1, 6, 5), "sum map dense")
    g = Graph(["n", 3], 13)
    save("no-weights", g, g("Add", "x", 0.5), (1, 1, 3), "map")
    g = Graph([1, 1, 2, 2], 13)
    save("side-file", g, g.dense("x", 4), (1, 2, 2), "dense")


def refusals() -> None:
    four = np.ones(4)
    table: dict[str, tuple[Callable[[Graph], str], str]] = {
        "operator": (lambda g: g("Hardmax", "x"), "Hardmax node 'n0': this operator is not supported"),
        "several": (
            lambda g: g("Det", g("Hardmax", g("Hardmax", "x"))),
            "Hardmax node 'n0' and 1 more: this operator is not supported; Det node 'n2'",
        ),
        "domain": (lambda g: g("Relu", "x", domain="my"), "my.Relu node 'n0'"),
        "attribute": (lambda g: g("Relu", "x", cap=6), "Relu node 'n0': its attribute 'cap'"),
        "floor": (lambda g: g("Floor", "x"), "Floor node 'n0': its input 0 must not depend on the image"),
        "comparison": (lambda g: g("Greater", g("Flatten", "x"), 0.5), "the node 'n1' only compares"),
        "hidden-row": (lambda g: g("Add", "x", np.full(2, -np.inf)), "Add node 'n0': its mask hides a whole row"),
        "softmax-axis": (lambda g: g("Softmax", g("Flatten", "x"), axis=0), "Softmax node 'n1': it mixes"),
        "batch-mean": (lambda g: g("ReduceMean", "x", axes=[0]), "ReduceMean node 'n0': it mixes"),
        "batch-transpose": (lambda g: g.dense(g("Transpose", "x", perm=[2, 1, 0, 3]), 16), "Gemm node 'n2': it mixes"),
        "batch-slice": (lambda g: g("Slice", "x", [1], [2]), "Slice node 'n0': it mixes"),
        "training": (lambda g: g("BatchNormalization", "x", *[four] * 4, training_mode=1), "training mode"),
        "dropping": (lambda g: g("Dropout", "x", 0.5, True), "Dropout node 'n0': it is in training mode"),
        "zero": (lambda g: g("Div", "x", 0.0), "Div node 'n0': it divides by zero"),
        "nan": (lambda g: g("Conv", "x", np.full((1, 4, 1, 1), np.nan)), "Conv node 'n0': its weights hold NaN"),
        "huge": (lambda g: g("Add", "x", g("ConstantOfShape", [16000, 16000])), "constants and tables exceed"),
        "feature-map": (lambda g: g("Relu", "x"), "a classifier gives one row"),
    }
    for name, (build, cause) in table.items():
        refuse(name, Graph([2, 4, 2, 2], 15), build, cause)
    # The declared shape of a refused node lets the nodes after it be tried.
    g = Graph(["n", 4, 2, 2], 15)
    g.declared.append(onnx.helper.make_tensor_value_info("n0", onnx.TensorProto.FLOAT, ["n", 4, 2, 2]))
    refuse("later", g, lambda g: g("Relu", g("Hardmax", "x"), cap=6), "supported; Relu node 'n1': its attribute 'cap'")
    refuse("opset", Graph([1, 16], 99), lambda g: g.dense("x", 16), "opset 99 is not supported")
    refuse("layout", Graph([1, 16], 15), lambda g: g.dense("x", 16), "input_layout")
    refuse("size", Graph([1, 15], 15), lambda g: g.dense("x", 15), "'x' [n, 15] cannot take 4×2×2 images")


def refuse(name: str, g: Graph, build: Callable[[Graph], str], cause: str) -> None:
    path = FOLDER / f"refuse-{name}.onnx"
    onnx.save(g.model(build(g)), path)
    expect(path, np.zeros((0, 4, 2, 2)), refused=cause)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for write in (tf2onnx, cntk, old_pytorch, moves, attention, branches, norms, ensemble, inputs, refusals):
        write()


if __name__ == "__main__":
    main()
