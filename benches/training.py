"""Trains a built-in ResNet on CIFAR-10 in gibbon and in PyTorch, with one recipe, and compares speed and accuracy."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[1] / "tests" / "pytorch"))
from resnets import built_in  # noqa: E402

# gibbon's defaults for a network with batch norm on colour images.
EPSILON, RATE, DECAY, BATCH = 8 / 255, 0.2, 5e-4, 128


def attacked(network: nn.Module, originals: Tensor, labels: Tensor, steps: int, size: float) -> Tensor:
    """PGD from a random start, against the running statistics."""
    network.eval()
    low, high = (originals - EPSILON).clamp(min=0), (originals + EPSILON).clamp(max=1)
    images = (originals + torch.empty_like(originals).uniform_(-EPSILON, EPSILON)).clamp_(0, 1)
    for _ in range(steps):
        probe = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(network(probe), labels, reduction="sum"), probe)
        images = torch.add(images, gradient.sign(), alpha=size).clamp_(low, high)
    return images


def augmented(images: Tensor) -> Tensor:
    count, device = len(images), images.device
    rows, columns = torch.randint(9, (2, count, 1), device=device) + torch.arange(32, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (4, 4, 4, 4)).permute(0, 2, 3, 1)
    crops = padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return crops.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)


def train(network: nn.Module, images: Tensor, labels: Tensor, method: str, epochs: int, *, half: bool) -> float:
    """Returns images a second, without the first step and the last, whose sizes cuDNN may not have met."""
    optimizer = torch.optim.SGD(network.parameters(), RATE, momentum=0.9, weight_decay=DECAY)
    orders = [torch.randperm(len(images)).to(images.device) for _ in range(epochs)]
    batches = [it for order in orders for it in torch.split(order, BATCH)]
    if len(batches) < 3:
        sys.exit("timing needs at least three steps: raise --limit or --epochs")
    times = []
    for step, batch in enumerate(batches):
        progress = (step + 0.5) / len(batches)
        optimizer.param_groups[0]["lr"] = RATE * min(progress / 0.4, (1 - progress) / 0.6)
        inputs = augmented(images[batch])
        with torch.autocast(images.device.type, torch.bfloat16, enabled=half):
            if method == "fast":
                inputs = attacked(network, inputs, labels[batch], 1, 1.25 * EPSILON)
            loss = F.cross_entropy(network.train()(inputs), labels[batch])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step in (0, len(batches) - 2):
            if images.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter())
    return sum(map(len, batches[1:-1])) / (times[1] - times[0])


def accuracies(network: nn.Module, images: Tensor, labels: Tensor, steps: int) -> list[float]:
    """Clean, and under PGD if it has any steps."""
    right = torch.zeros(2)
    for clean, own in zip(torch.split(images, 250), torch.split(labels, 250), strict=True):
        changed = attacked(network, clean, own, steps, EPSILON / 4)
        right += torch.tensor([float((network(it).argmax(1) == own).sum()) for it in (clean, changed)])
    return [100 * float(it) / len(images) for it in right[: 2 if steps else 1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an NPZ file with x_train, y_train, x_test and y_test, channels last")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    parser.add_argument("--arch", default="resnet20", choices=["resnet20", "resnet18", "preact-resnet18"])
    parser.add_argument("--precision", default="f32", choices=["f32", "f16"], help="with f16, PyTorch takes bf16")
    parser.add_argument("--methods", nargs="+", default=["standard", "fast"], choices=["standard", "fast"])
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--limit", type=int, default=50_000, help="train on only the first images")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # PyTorch would otherwise convolve in TF32, where gibbon uses f32.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    device, arrays = "cuda" if torch.cuda.is_available() else "cpu", np.load(options.data)
    images, test_images = (
        torch.tensor(arrays[it]).permute(0, 3, 1, 2).to(device) / 255 for it in ("x_train", "x_test")
    )
    labels, test_labels = (torch.tensor(arrays[it]).flatten().long().to(device) for it in ("y_train", "y_test"))

    print(f"PyTorch {torch.__version__} on {device}, eager, with channels last. It grades both sides' weights.\n")
    print("| Method | Trained by | Images/s | Clean | PGD, 20 steps |\n|---|---|--:|--:|--:|")
    half = options.precision == "f16"
    for method in options.methods:
        torch.manual_seed(options.seed)
        ours, theirs = (built_in(options.arch).to(device, memory_format=torch.channels_last) for _ in range(2))  # type: ignore[call-overload]
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder) / "model.safetensors"
            flags = (
                f"--{it}={getattr(options, it)}" for it in ("data", "arch", "epochs", "limit", "seed", "precision")
            )
            words = [options.gibbon, "train", *flags, "--method", method, "--holdout=0", "--out", out, "--json"]
            rate = json.loads(subprocess.check_output(words))["images_per_second"]
            ours.load_state_dict(load_file(out))
        rates = [rate, train(theirs, images[: options.limit], labels, method, options.epochs, half=half)]
        for name, network, rate in zip(("gibbon", "PyTorch"), (ours, theirs), rates, strict=True):
            grades = accuracies(network, test_images, test_labels, 20 if method == "fast" else 0)
            print(f"| {method} | {name} | {rate:,.1f} |", *(f"{it:.1f}% |" for it in grades), flush=True)


if __name__ == "__main__":
    main()
