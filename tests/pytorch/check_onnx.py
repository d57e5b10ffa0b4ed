"""Checks ONNX import against PyTorch and ONNX's conformance cases, and export against ONNX Runtime.

It writes the cases to a folder, where an ignored Rust test imports, runs and exports each.
"""

import argparse
import copy
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import torch
from check_model import FGSM_TOLERANCE, read_idx
from conformance import write_node_cases
from networks import FromOnnx, random_network, resnet18
from onnx import helper, numpy_helper
from onnx_cases import expect, expect_as_pytorch, export, run

ROOT = Path(__file__).parents[2]
EXPORT_TOLERANCE = 2e-5
# Correct answers on MNIST's first 1,000 test images under ONNX Runtime, and the flags that each model needs.
PUBLISHED = {
    "lenet-standard": (984, []),
    "lenet-robust": (982, []),
    "batchnorm-logsoftmax": (990, ["--mean", "0.1307", "--std", "0.3081"]),
    "lenet-opset10": (982, []),
    "cntk-same-upper": (984, []),
}
# Correct answers under PyTorch's attacks, as (model, attack, its flags, images, correct).
ATTACKED = [
    ("lenet-standard", "fgsm", "--epsilon 0.1", 1000, 776),
    # In f64. In f32 PyTorch leaves 9, because the softmax of 7 images rounds to 1 and hides their gradient.
    ("lenet-standard", "fgsm", "--epsilon 0.3", 1000, 2),
    ("lenet-robust", "fgsm", "--epsilon 0.1", 1000, 971),
    ("lenet-robust", "fgsm", "--epsilon 0.3", 1000, 960),
    ("lenet-robust", "bim", "--epsilon 0.3 --steps 40 --step-size 0.01", 200, 185),
]
# No classifier has these: they mix the images of a batch, treat them differently, or work on bytes.
REFUSED = {
    **{f"flatten_{axis}": "one row of scores" for axis in ("axis0", "axis2", "axis3")},
    **{f"flatten_negative_axis{axis}": "one row of scores" for axis in (1, 2, 4)},
    **{f"gemm_{name}": "Gemm node" for name in ("all_attributes", "transposeA", "default_matrix_bias")},
}


TAILS: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "Softmax": torch.softmax,
    "LogSoftmax": torch.log_softmax,
    "Log": lambda scores, _: scores.log(),
    "Exp": lambda scores, _: scores.exp(),
    "Identity": lambda scores, _: scores,
}


def write_conformance(source: Path, folder: Path) -> None:
    """Binds each case's weights, and flattens its output into scores."""
    for case in sorted(source.glob("*/test_*")):
        name, model, data = case.name.removeprefix("test_"), onnx.load(case / "model.onnx"), case / "test_data_set_0"
        inputs = [numpy_helper.to_array(onnx.load_tensor(it)) for it in sorted(data.glob("input_*.pb"))]
        graph, scores = model.graph, numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
        bound = zip(inputs[1:], graph.input[1:], strict=False)
        graph.initializer.extend(numpy_helper.from_array(values, declared.name) for values, declared in bound)
        graph.node.append(helper.make_node("Flatten", [graph.output[0].name], ["scores"]))
        if scores.size == 1:
            graph.initializer.append(numpy_helper.from_array(np.array([[1, 2]], np.float32), "two"))
            graph.node.append(helper.make_node("MatMul", ["scores", "two"], ["two scores"]))
            scores = scores * [1, 2]
        graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(graph.node[-1].output[0]))
        path = folder / f"conformance-{name}.onnx"
        onnx.save(model, path)
        images = inputs[0].reshape(len(inputs[0]), *[1] * (4 - inputs[0].ndim), *inputs[0].shape[1:])
        # A byte input is shown pixels in [0, 1], like any other.
        images = images / 255 if inputs[0].dtype == np.uint8 else images
        expect(path, images, logits=scores, refused=REFUSED.get(name), channels_last=False)


def distance_from_kinks(network: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    """For each image, the ReLU input that is nearest to zero in f64, as a share of its layer's spread."""
    nearest = []
    exact = copy.deepcopy(network).double()
    for layer in exact.modules():
        if isinstance(layer, torch.nn.ReLU):
            layer.register_forward_pre_hook(lambda _, it: nearest.append(it[0].abs().flatten(1).amin(1) / it[0].std()))
    with torch.no_grad():
        exact(images.double())
    return torch.stack(nearest).amin(0)


def write_networks(count: int, folder: Path) -> None:
    for seed in range(count):
        (network, images), new = random_network(seed), seed % 2 == 1
        path = folder / f"random-{seed}.onnx"
        ending = [torch.nn.Identity(), torch.nn.Softmax(1), torch.nn.LogSoftmax(1)][seed % 3]
        opset = [18, 20, 23][seed // 2 % 3] if new else [11, 13, 17, 20, 10][seed // 2 % 5]
        any_batch = seed % 4 < 2
        example = images[: 2 if any_batch else 1]
        export(torch.nn.Sequential(network, ending), example, path, new=new, opset=opset, any_batch=any_batch)
        expect_as_pytorch(path, images.numpy(), network)
    network, path = resnet18(), folder / "resnet-18.onnx"
    # Among half a million ReLUs, one often lies so near zero that rounding in f32 decides its gradient.
    candidates = torch.rand(64, 3, 32, 32)
    images = candidates[distance_from_kinks(network, candidates).topk(2).indices]
    export(network, images[:1], path, new=True, opset=18, any_batch=False)
    expect_as_pytorch(path, images.numpy(), network)


def check_published(options: argparse.Namespace, folder: Path) -> None:
    """Counts each model's correct answers, and writes it as a case."""
    labels = read_idx(options.data / "t10k-labels-idx1-ubyte.gz", 8).tolist()
    digits = read_idx(options.data / "t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[:4] / 255
    torch.manual_seed(0)
    for name, (expected, flags) in PUBLISHED.items():
        path = Path(shutil.copyfile(options.models / f"{name}.onnx", folder / f"{name}.onnx"))
        words = [options.gibbon, "predict", path, "--data", options.data, "--limit", "1000", "--json", *flags]
        rows = json.loads(subprocess.check_output(words))["predictions"]
        correct = sum(row["class"] == label for row, label in zip(rows, labels, strict=False))
        print(f"{name}: {correct} of 1,000 correct", flush=True)
        if correct != expected:
            raise SystemExit(f"ONNX Runtime gives {expected}")
        # Noise breaks the pools' ties in the background, which rounding would settle either way.
        expect_as_pytorch(path, (0.9 * digits + 0.1 * torch.rand_like(digits)).numpy(), FromOnnx(path))


def check_attacks(options: argparse.Namespace) -> None:
    for name, attack, flags, images, expected in ATTACKED:
        words = [options.models / f"{name}.onnx", "--data", options.data, "--limit", str(images), *flags.split()]
        graded = json.loads(subprocess.check_output([options.gibbon, "eval", *words, "--attack", attack, "--json"]))
        correct = round(images * graded["accuracy"][attack])
        print(f"{name}, {attack} {flags}: {correct} of {images} correct, and {expected} in PyTorch", flush=True)
        if abs(correct - expected) > FGSM_TOLERANCE * images:
            raise SystemExit("gibbon and PyTorch disagree")


def check_exports(folder: Path) -> None:
    errors = {}
    for path in (folder / "exports").iterdir():
        case = json.loads((folder / path.name).with_suffix(".json").read_text())
        sides = [case["shape"][side] for side in ("height", "width", "channels")]
        images = np.array(case["images"], np.float32).reshape(-1, *sides).transpose(0, 3, 1, 2)
        onnx.checker.check_model(path, full_check=True)
        expected = torch.tensor(case["logits"], dtype=torch.float64).view(len(images), -1)
        # An export ends as its source did.
        operators = [node.op_type for node in onnx.load(folder / path.name, load_external_data=False).graph.node]
        tail = list(takewhile(TAILS.__contains__, reversed(operators)))[::-1]
        for operator in ["Exp"] if path.stem == "ensemble" else tail:
            expected = TAILS[operator](expected, 1)
        errors[path.stem] = np.abs(run(path, images) - expected.numpy()).max() / expected.abs().max().item()
    print(f"ONNX Runtime gives the scores of {len(errors)} exports within {max(errors.values()):.1e}")
    if wrong := {name: error for name, error in errors.items() if not error <= EXPORT_TOLERANCE}:
        raise SystemExit(f"these exports are wrong: {wrong}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibbon", default="target/release/gibbon")
    parser.add_argument("--data", type=Path, required=True, help="a folder with MNIST's gzipped files")
    parser.add_argument("--models", type=Path, required=True, help="the published models, and onnx-conformance/")
    parser.add_argument("--networks", type=int, default=6, help="how many random networks to try")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(ROOT / "tests/fixtures/onnx", Path(name) / "cases"))
        (folder / "exports").mkdir()
        check_published(options, folder)
        check_attacks(options)
        write_conformance(options.models / "onnx-conformance", folder)
        write_node_cases(folder)
        write_networks(options.networks, folder)
        test = (
            "cargo test --locked --quiet --test suite -- --ignored --nocapture --exact onnx::cases::a_folder_of_cases"
        )
        subprocess.run(test.split(), cwd=ROOT, env={**os.environ, "GIBBON_ONNX_CASES": str(folder)}, check=True)
        check_exports(folder)


if __name__ == "__main__":
    main()
