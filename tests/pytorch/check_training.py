"""Takes a few steps under each optimiser in gibbon and in PyTorch, and compares every parameter and statistic."""

import argparse
import copy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from networks import settled
from onnx_cases import export
from resnets import ResNet, built_in
from safetensors.torch import load_file
from torch import Tensor, nn

STEPS, IMAGES, SMOOTHING, DECAY = 3, 8, 0.1, 0.01
OPTIMIZERS: dict[str, tuple[Callable[..., torch.optim.Optimizer], dict[str, float]]] = {
    "sgd": (torch.optim.SGD, {"momentum": 0.9}),
    "adam": (torch.optim.Adam, {}),
    "adamw": (torch.optim.AdamW, {}),
}
# A tensor's error is a share of how far the steps moved it. It may also be a few times PyTorch's own in f32.
TOLERANCE, OWN_ERRORS = 0.01, 5


def transformer(**sizes: Any) -> nn.Module:  # noqa: ANN401
    return timm.create_model("vit_tiny_patch16_224.augreg_in21k_ft_in1k", img_size=64, **sizes)


# Each network, and the side of its images. On larger ones, rounding flips a ReLU in most steps, on either side.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "small-resnet": (lambda: ResNet([8, 16], 1), 12),
    "small-vit": (lambda: transformer(depth=1, embed_dim=24, num_classes=10), 64),
    "resnet20": (lambda: built_in("resnet20"), 8),
    # Its pretrained weights have nearly dead channels, which make a second step chaotic in PyTorch too.
    "mobilenet-v3": (lambda: settled(nn.Sequential(timm.create_model("mobilenetv3_small_100"))), 40),
    "vit": (lambda: transformer(pretrained=True), 64),
}


def stepped(
    network: nn.Module, images: Tensor, labels: Tensor, name: str, rate: float
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The state after the steps, in the images' precision, and the last gradients."""
    network = copy.deepcopy(network).to(images.dtype).train().requires_grad_()
    kind, settings = OPTIMIZERS[name]
    optimizer = kind(network.parameters(), lr=rate, weight_decay=DECAY, **settings)
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(network(images), labels, label_smoothing=SMOOTHING))
        optimizer.step()
    return network.state_dict(), {key: it.grad for key, it in network.named_parameters() if it.grad is not None}


def check(name: str, gibbon: str, folder: Path) -> bool:
    def train(*words: object) -> nn.Module:
        out = folder / f"{name}-{len(list(folder.iterdir()))}.safetensors"
        usual = f"--data {data} --method standard --epsilon 0.03 --holdout 0 --schedule constant --augment none"
        subprocess.run(
            [gibbon, "train", *usual.split(), *map(str, words), "--out", out], check=True, capture_output=True
        )
        files.append(out)
        trained = copy.deepcopy(network)
        trained.load_state_dict(load_file(out))
        return trained

    torch.manual_seed(0)
    make, side = NETWORKS[name]
    network, data, files = make(), folder / f"{name}.npz", [folder / f"{name}.onnx"]
    pixels = F.interpolate(torch.rand(IMAGES, 3, 6, 6), side, mode="bilinear").mul(255).byte()
    # With gaps, so that they count as some of the network's own classes.
    labels = torch.tensor([9, 0, 3, 3, 7, 1, 4, 8])
    np.savez(data, images=pixels.numpy(), labels=labels.numpy())
    if name == "resnet20":
        network = train("--arch", name, "--epochs", 1, "--learning-rate", 1e-3)
    else:
        export(network, pixels[:1] / 255, files[0], new=True, opset=18, any_batch=False, optimize=False)
    start, before, passed = files[-1], network.state_dict(), True

    for optimizer in OPTIMIZERS:
        rate = 1e-3 if optimizer == "sgd" else 1e-4
        recipe = f"--optimizer {optimizer} --learning-rate {rate} --weight-decay {DECAY} --decay all"
        steps = f"--epochs {STEPS} --label-smoothing {SMOOTHING} --as-given"
        found = train("--from", start, *recipe.split(), *steps.split()).state_dict()
        (exact, gradients), (rounded, _) = (
            stepped(network, it / 255, labels, optimizer, rate) for it in (pixels.double(), pixels.float())
        )
        largest = max(float(it.abs().max()) for it in gradients.values())
        errors = {}
        for key in (key for key, it in exact.items() if it.is_floating_point()):
            # Adam makes full steps of the rounding in a gradient that is really zero.
            counts = torch.ones_like(exact[key], dtype=torch.bool)
            if key in gradients and optimizer != "sgd":
                counts = gradients[key].abs() > 1e-12 * largest
            moved = float((exact[key] - before[key])[counts].norm())
            if counts.any():
                errors[key] = [float((it[key] - exact[key])[counts].norm()) / moved for it in (found, rounded)]
        worst = max(errors, key=lambda key: errors[key][0])
        failed = [key for key, (ours, own) in errors.items() if not ours <= max(TOLERANCE, OWN_ERRORS * own)]
        medians = np.median(list(errors.values()), axis=0)
        print(
            f"| {name} | {optimizer} | {len(errors)} | {medians[0]:.1e} | {errors[worst][0]:.1e} "
            f"| {medians[1]:.1e} | {max(own for _, own in errors.values()):.1e} |",
            *(f"\n{key}: {errors[key]}" for key in failed),
            flush=True,
        )
        passed &= not failed
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="+", choices=NETWORKS)
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    options = parser.parse_args()
    print("| Network | Optimiser | Tensors | Median error | Worst | PyTorch's f32: median | Worst |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        results = [check(name, options.gibbon, Path(folder)) for name in options.networks]
    if not all(results):
        sys.exit("gibbon's steps differ from PyTorch's")


if __name__ == "__main__":
    main()
