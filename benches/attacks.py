"""Runs each attack in gibbon and in torchattacks or Foolbox, on the same ONNX LeNet and MNIST digits.

It prints how strong and how fast each is. The network must be a chain of Conv, Relu, MaxPool,
Flatten or Reshape, and Gemm. The peers need `pip install foolbox` and, since its pins are old,
`pip install --no-deps torchattacks torchvision`.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import foolbox
import numpy as np
import onnx
import torch
import torchattacks
from onnx import numpy_helper
from torch import Tensor, nn

EPSILON = 0.3
Peer = Callable[[Tensor, Tensor], Tensor]


def load_network(path: Path) -> nn.Sequential:
    graph = onnx.load(path).graph
    constants = {it.name: torch.tensor(numpy_helper.to_array(it)) for it in graph.initializer}
    layers: list[nn.Module] = []
    for node in graph.node:
        settings = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
        if node.op_type in ("Conv", "Gemm"):
            weight, bias = (constants[name] for name in node.input[1:])
            layer = (
                nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], padding=settings["pads"][0])
                if node.op_type == "Conv"
                else nn.Linear(weight.shape[1], weight.shape[0])
            )
            layer.load_state_dict({"weight": weight, "bias": bias})
            layers.append(layer)
        elif node.op_type == "MaxPool":
            layers.append(nn.MaxPool2d(settings["kernel_shape"], settings["strides"]))
        elif node.op_type in ("Relu", "Flatten", "Reshape"):
            layers.append(nn.ReLU() if node.op_type == "Relu" else nn.Flatten())
    return nn.Sequential(*layers).eval().requires_grad_(False)


def load_digits(folder: Path, count: int) -> tuple[Tensor, Tensor]:
    def values(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return values("images-idx3", 16).view(-1, 1, 28, 28)[:count] / 255, values("labels-idx1", 8)[:count].long()


def peers(net: nn.Module, device: str) -> dict[str, tuple[list[str], str, Peer]]:
    """For each row: gibbon's flags, the norm that is compared, and the same attack in a peer."""
    boxed, within = foolbox.PyTorchModel(net, (0, 1), device), ["--epsilon", str(EPSILON)]

    def by_foolbox(attack: Callable[..., tuple[Tensor, ...]]) -> Peer:
        return lambda images, labels: attack(boxed, images, labels, epsilons=None)[0]

    return {
        "fgsm": (within, "", torchattacks.FGSM(net, EPSILON)),
        "bim": (within, "", torchattacks.BIM(net, EPSILON, 2.5 * EPSILON / 40, 40)),
        "pgd": (within, "", torchattacks.PGD(net, EPSILON, 2.5 * EPSILON / 40, 40)),
        "pgd in L2": (["--norm", "l2", "--epsilon", "2"], "", torchattacks.PGDL2(net, 2, 2.5 * 2 / 40, 40)),
        "apgd": (within, "", torchattacks.APGD(net, eps=EPSILON, steps=100)),
        "apgd in L2": (["--norm", "l2", "--epsilon", "2"], "", torchattacks.APGD(net, "L2", 2, 100)),
        "apgd-t": (within, "", torchattacks.APGDT(net, eps=EPSILON, steps=100)),
        "square": (
            [*within, "--steps", "1000"],
            "",
            torchattacks.Square(net, "Linf", EPSILON, 1000, resc_schedule=False),
        ),
        "square in L2": (
            ["--norm", "l2", "--epsilon", "2", "--steps", "1000"],
            "",
            torchattacks.Square(net, "L2", 2, 1000, resc_schedule=False),
        ),
        "deepfool": ([], "l2", by_foolbox(foolbox.attacks.L2DeepFoolAttack())),
        "deepfool in L∞": (["--norm", "linf"], "linf", by_foolbox(foolbox.attacks.LinfDeepFoolAttack())),
        "cw": ([], "l2", by_foolbox(foolbox.attacks.L2CarliniWagnerAttack(steps=1000))),
        "jsma": (["--target", "next"], "l0", torchattacks.JSMA(net, theta=1.0, gamma=0.5)),
    }


def outcome(net: nn.Module, originals: Tensor, labels: Tensor, changed: Tensor, norm: str) -> str:
    """How many stay correct, or for a search for the least change, its mean size over the successes."""
    had_right, answers = net(originals).argmax(1) == labels, net(changed).argmax(1)
    if not norm:
        return f"{int((had_right & (answers == labels)).sum())} correct"
    fooled = had_right & (answers == (labels + 1) % 10 if norm == "l0" else answers != labels)
    sizes = (changed - originals).flatten(1).norm({"l0": 0, "l2": 2, "linf": torch.inf}[norm], dim=1)
    return f"{norm} {sizes[fooled].mean():.4g} on {int(fooled.sum())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="a folder with MNIST's gzipped files")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    parser.add_argument("--limit", type=int, default=100, help="the number of digits")
    parser.add_argument("--only", help="rows, separated by commas")
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = load_network(options.model).to(device)
    images, labels = (it.to(device) for it in load_digits(options.data, options.limit))
    torchattacks.FGSM(net)(images, labels)
    print("| Attack | gibbon | Seconds | Peer | Seconds | Speed |\n|---|---|--:|---|--:|--:|")
    for name, (flags, norm, peer) in peers(net, device).items():
        if options.only and name not in options.only.split(","):
            continue
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder) / "images.npz"
            command = [options.gibbon, "attack", options.model, "--attack", name.split()[0], *flags, "--json"]
            command += ["--data", options.data, "--limit", str(options.limit), "--out", out]
            # One step compiles the shaders, as PyTorch has had its warm-up.
            subprocess.run(
                [*(it for it in command if it not in ("--steps", "1000")), "--steps", "1"],
                stdout=subprocess.DEVNULL,
                check=True,
            )
            ours = options.limit / json.loads(subprocess.check_output(command))["images_per_second"]
            changed = torch.tensor(np.load(out)["images"], device=device)
        start = time.perf_counter()
        by_peer = peer(images, labels).detach().cpu()
        theirs = time.perf_counter() - start
        results = [outcome(net, images, labels, it.to(device), norm) for it in (changed, by_peer)]
        print(
            f"| {name} | {results[0]} | {ours:.2f} | {results[1]} | {theirs:.2f} | {theirs / ours:.2f}× |", flush=True
        )


if __name__ == "__main__":
    main()
