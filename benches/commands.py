"""Whole commands beside their peers: training, PGD, L-BFGS, the detector on one image, and start-up."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import peer
import torch
import torch.nn.functional as F
from safetensors import safe_open
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import nn

LAMBDA = 0.05
SCIPY_IMAGES = 50
# Mesa's and NVIDIA's switches for their caches of compiled shaders.
NO_DRIVER_CACHE = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
TORCH_START_UP = "import torch; print(torch.nn.Conv2d(1, 32, 5).to('{0}')(torch.rand(1, 1, 28, 28).to('{0}')).sum())"


def load(path: Path, device: str) -> tuple[nn.Sequential, dict[str, Any]]:
    """A saved model in PyTorch, and its architecture."""
    with safe_open(path, "pt") as file:
        architecture = json.loads(file.metadata()["gibbon"])["architecture"]
        net = peer.build(architecture).eval().requires_grad_(False)
        for stem, kind in (("conv", nn.Conv2d), ("fc", nn.Linear)):
            for number, layer in enumerate((it for it in net.modules() if isinstance(it, kind)), 1):
                layer.load_state_dict({key: file.get_tensor(f"{stem}{number}.{key}") for key in ("weight", "bias")})
    return net.to(device), architecture


def scipy_lbfgs(net: nn.Module, attack: Path, device: str) -> tuple[float, float, float]:
    """SciPy's images per second and mean objective, and the mean objective of gibbon's images."""
    saved = np.load(attack)
    ours, originals, targets = (saved[key][:SCIPY_IMAGES] for key in ("images", "originals", "targets"))

    def objective(values: Any, original: Any, target: int) -> tuple[float, Any]:  # noqa: ANN401
        image = torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        loss = F.cross_entropy(net(image.view(1, *original.shape)), torch.tensor([target], device=device))
        change = values - original.ravel()
        gradient = torch.autograd.grad(loss, image)[0].cpu().numpy()
        return loss.item() + LAMBDA * change @ change, gradient + 2 * LAMBDA * change

    start = time.perf_counter()
    settings = {"jac": True, "method": "L-BFGS-B", "bounds": [(0, 1)] * originals[0].size, "options": {"maxiter": 100}}
    # SciPy's BLAS threads would otherwise fight PyTorch's, and make it many times slower.
    with threadpool_limits(1, "blas"):
        theirs = [
            minimize(objective, x.ravel(), (x, t), **settings).fun for x, t in zip(originals, targets, strict=True)
        ]
    rate = len(theirs) / (time.perf_counter() - start)
    own = [objective(y.ravel(), x, t)[0] for y, x, t in zip(ours, originals, targets, strict=True)]
    return rate, float(np.mean(theirs)), float(np.mean(own))


def wall_seconds(command: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def compare(binary: str, device: str, budget: float) -> None:
    def gibbon(words: str, *paths: Path) -> Any:  # noqa: ANN401
        """Runs a command on the sample, with `@0` standing for the first path."""
        command = [binary, *words.split(), "--data", "sample", "--json"]
        return json.loads(subprocess.check_output([str(paths[int(it[1:])]) if it[0] == "@" else it for it in command]))

    def row(name: str, ours: float, theirs: float, unit: str) -> None:
        ratio = ours / theirs if unit == "images/s" else theirs / ours
        print(f"| {name} | {ours:,.2f} {unit} | {theirs:,.2f} {unit} | {ratio:.2f}× |", flush=True)

    def pytorch_rate(task: str, size: int) -> float:
        return size / peer.fastest(architecture, task, size, peer.eager_modes(task), device, budget)[0]

    print("\n| Command, on `paper` | gibbon | PyTorch eager f32 | Ratio |\n|---|--:|--:|--:|")
    epochs, images = (1, 100) if device == "cpu" else (10, 1000)
    with tempfile.TemporaryDirectory() as folder:
        model, partner, attack, detector = (Path(folder, name) for name in ("model", "partner", "x.npz", "detector"))
        for method in ("mixed", "standard"):
            trained = gibbon(f"train --method {method} --epochs {epochs} --learning-rate 1e-3 --out @0", model)
            net, architecture = load(model, device)
            row(f"`train --method {method}`", trained["images_per_second"], pytorch_rate(method, 50), "images/s")

        def attack_rate(flags: str) -> float:
            # The first run fills the driver's cache of compiled shaders.
            runs = [gibbon(f"attack @0 {flags} --limit {images} --out @1", model, attack) for _ in range(2)]
            return float(runs[1]["images_per_second"])

        row(
            f"`attack --attack pgd`, {images} images",
            attack_rate("--attack pgd"),
            pytorch_rate("pgd", images),
            "images/s",
        )
        rate = attack_rate(f"--attack lbfgs --target next --lambda {LAMBDA}")
        scipy_rate, scipy_objective, objective = scipy_lbfgs(net, attack, device)
        row(f"`attack --attack lbfgs`, {images} images, beside SciPy", rate, scipy_rate, "images/s")

        gibbon("train --arch small --epochs 1 --limit 1000 --out @0", partner)
        gibbon("detect fit @0 --partner @1 --squeeze off --limit 200 --out @2", model, partner, detector)
        other, image = load(partner, device)[0], torch.rand(1, 1, 28, 28)

        def difference() -> float:
            on_device = image.to(device)
            probability, answer = net(on_device).softmax(1)[0].max(0)
            return float(probability - other(on_device).softmax(1)[0][answer])

        latency = gibbon("detect run @0 --limit 1", detector)["latency_seconds"]
        row("`detect run`, one image", 1e3 * latency, 1e3 * peer.seconds(difference, device, budget), "ms")

        predict = [binary, "predict", str(model), "--data", "sample", "--limit", "1"]
        train = [binary, "train", "--data", "sample", "--limit", "50", "--epochs", "1", "--out", str(partner)]
        theirs = wall_seconds([sys.executable, "-c", TORCH_START_UP.format(device)], {})
        for name, command in (("`predict`", predict), ("a step of `train`", train)):
            cold = wall_seconds(command, NO_DRIVER_CACHE | {"GIBBON_CACHE": folder})
            row(f"Start-up to {name}, cold", cold, theirs, "s")
            row(f"Start-up to {name}, warm", min(wall_seconds(command, {}) for _ in range(2)), theirs, "s")

    print(f"\nL-BFGS's mean objective on {SCIPY_IMAGES} images: {objective:.4f}, and SciPy's {scipy_objective:.4f}.")
    if objective > 1.02 * scipy_objective:
        sys.exit("that is more than 2% above SciPy's")
