"""Times imported ONNX models beside the PyTorch networks that they came from: inference and PGD."""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peer
import torch
import torch.nn.functional as F
from commands import wall_seconds
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[1] / "tests" / "pytorch"))
from networks import resnet18  # noqa: E402
from onnx_cases import export  # noqa: E402
from zoo import FAMILIES, untrained  # noqa: E402

# So small that no image is fooled, and both sides take every step.
EPSILON = 1e-5


def lenet() -> nn.Sequential:
    blocks = [[nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in ((1, 32), (32, 64))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(3136, 200), nn.ReLU(), nn.Linear(200, 10))


# A network, its images' shape, the batches for inference and for PGD on a CPU, and PGD's steps.
SMALL = {"lenet": (lenet, (1, 28, 28), 1000, 200, 40), "resnet-18": (resnet18, (3, 32, 32), 32, 16, 10)}
FAMILY_BATCHES = (8, 4)


def prepare(name: str, folder: Path) -> tuple[nn.Module, Path, tuple[int, ...]]:
    """A small network or a family's first member, its file, and the shape of its images."""
    network: nn.Module
    if name in SMALL:
        network, shape, path = SMALL[name][0]().eval().requires_grad_(False), SMALL[name][1], folder / f"{name}.onnx"
        export(network, torch.zeros(1, *shape), path, new=True, opset=18, any_batch=False)
        return network, path, shape
    member, exports = next(iter(FAMILIES[name].items()))
    (network, images), path = untrained(member), folder / f"{member}-new.onnx"
    if not path.exists():
        exports[-1].write(network, images[:1], path)
    return network, path, images.shape[1:]


def pgd(network: nn.Module, originals: Tensor, labels: Tensor, steps: int) -> None:
    low, high = (originals - EPSILON).clamp(min=0), (originals + EPSILON).clamp(max=1)
    images = (originals + torch.empty_like(originals).uniform_(-EPSILON, EPSILON)).clamp_(0, 1)
    for _ in range(steps):
        probe = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(network(probe), labels, reduction="sum"), probe)
        images = torch.add(images, gradient.sign(), alpha=2.5 * EPSILON / steps).clamp_(low, high)


def compare(name: str, options: argparse.Namespace, device: str, folder: Path) -> list[float]:
    def gibbon(*words: object) -> Any:  # noqa: ANN401
        return json.loads(subprocess.check_output([options.gibbon, *map(str, words), "--json"]))

    batch, attacked, steps = SMALL[name][2:] if name in SMALL else (*FAMILY_BATCHES, options.steps)
    batch, attacked = (size * (1 if device == "cpu" else 16) for size in (batch, attacked))
    (network, model, shape), data = prepare(name, options.keep or folder), folder / "data.npz"
    pixels = torch.randint(256, (5 * batch, *shape), dtype=torch.uint8)
    images = (pixels[:batch] / 255).to(device)
    # With labels that the network gets wrong, gibbon would spend its time on trying other set-ups.
    labels = torch.cat([network.to(device)(part.to(device) / 255).argmax(1) for part in torch.split(pixels, batch)])
    np.savez(data, images=pixels.numpy(), labels=labels.cpu().numpy())

    # Five batches against one, so that start-up cancels. The best of each leaves out compiling.
    predict = [options.gibbon, "predict", str(model), "--data", str(data), "--batch-size", str(batch), "--limit"]
    one, five = (min(wall_seconds([*predict, str(count * batch)], {}) for _ in range(2)) for count in (1, 5))
    attack = f"--attack pgd --epsilon {EPSILON} --steps {steps} --limit {attacked} --batch-size {attacked}".split()
    runs = [gibbon("attack", model, "--data", data, "--out", folder / "out.npz", *attack) for _ in range(2)]
    ours = [4 * batch / (five - one), runs[1]["images_per_second"]]

    theirs = [0.0, 0.0]
    for layout in (torch.contiguous_format, torch.channels_last):
        network, images = network.to(memory_format=layout), images.contiguous(memory_format=layout)
        works = [
            functools.partial(network, images),
            functools.partial(pgd, network, images[:attacked], labels[:attacked], steps),
        ]
        rates = [count / peer.seconds(work, device, 0.5) for count, work in zip((batch, attacked), works, strict=True)]
        theirs = [max(pair) for pair in zip(theirs, rates, strict=True)]
    tasks = (f"inference, batch {batch}", f"PGD, {attacked} images, {steps} steps")
    for task, own, other in zip(tasks, ours, theirs, strict=True):
        print(f"| {name} | {task} | {own:,.1f} | {other:,.1f} | {own / other:.2f}× |", flush=True)
    return [own / other for own, other in zip(ours, theirs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"any of {', '.join(SMALL)}; by default, both or --families")
    parser.add_argument("--families", nargs="*", choices=FAMILIES, help="time a member of these, or of all")
    parser.add_argument("--steps", type=int, default=5, help="PGD's steps on a family")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports between runs")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    parser.add_argument("--floor", type=float, default=0.12, help="fail if a ratio is below this")
    options = parser.parse_args()
    families = [] if options.families is None else options.families or list(FAMILIES)
    names = [*options.networks, *families] or list(SMALL)
    # PyTorch would otherwise convolve in TF32, where gibbon uses f32.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"PyTorch {torch.__version__} on {device}, eager, in the faster of its two memory layouts.\n")
    print("| Network | Work | gibbon images/s | PyTorch images/s | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        ratios = [ratio for name in names for ratio in compare(name, options, device, Path(folder))]
    if min(ratios) < options.floor:
        sys.exit(f"a ratio is below {options.floor}")


if __name__ == "__main__":
    main()
