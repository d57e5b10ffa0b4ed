"""Trains a network with batch norm in PyTorch, hardens it with one command, and attacks it back in PyTorch."""

import argparse
import copy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
import torchattacks
from check_model import read_idx
from networks import Apply
from onnx_cases import export, run
from resnets import ResNet
from safetensors.torch import load_file
from torch import Tensor, nn

EPSILON, MEAN, STD = 0.15, 0.1307, 0.3081
TRAINING_IMAGES, TEST_IMAGES = 4000, 300


def digits(folder: Path, split: str, count: int) -> tuple[Tensor, Tensor]:
    images = read_idx(folder / f"{split}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images[:count] / 255, read_idx(folder / f"{split}-labels-idx1-ubyte.gz", 8)[:count].long()


def trained(images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    network, epochs = ResNet([8, 16, 32], 1, channels=1), 3
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=epochs * len(images) // 50)
    for batch in (it for _ in range(epochs) for it in torch.split(torch.randperm(len(images)), 50)):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(network((images[batch] - MEAN) / STD), labels[batch]))
        optimizer.step()
        schedule.step()
    return network.eval()


def accuracies(network: nn.Module, images: Tensor, labels: Tensor) -> tuple[float, float]:
    """Clean, and under torchattacks' PGD."""
    whole = nn.Sequential(Apply(lambda x: (x - MEAN) / STD), network).eval()
    attacked = torchattacks.PGD(whole, eps=EPSILON, alpha=EPSILON / 8, steps=20)(images, labels)
    clean, robust = (float((whole(it).argmax(1) == labels).float().mean()) for it in (images, attacked))
    return clean, robust


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    parser.add_argument("--data", type=Path, required=True, help="a folder of MNIST's IDX files")
    options = parser.parse_args()
    images, labels = digits(options.data, "train", TRAINING_IMAGES)
    test = digits(options.data, "t10k", TEST_IMAGES)
    network = trained(images, labels)
    hardened = copy.deepcopy(network)

    with tempfile.TemporaryDirectory() as name:
        source, folder = Path(name) / "net.onnx", Path(name)
        export(network, images[:1], source, new=True, opset=18, any_batch=False, optimize=False)

        def harden(out: Path, *words: str) -> None:
            flags = f"--data {options.data} --mean {MEAN} --std {STD} --method pgd --steps 3 --epsilon {EPSILON}"
            subprocess.run(
                [options.gibbon, "train", "--from", source, *flags.split(), *words, "--out", out], check=True
            )

        harden(folder / "hard.safetensors", "--limit", str(TRAINING_IMAGES), "--epochs", "2", "--learning-rate", "0.01")
        hardened.load_state_dict(load_file(folder / "hard.safetensors"))
        before, after = (accuracies(it, *test) for it in (network, hardened))
        print("Clean and under PGD: {:.1%} and {:.1%} before, {:.1%} and {:.1%} after".format(*before, *after))
        assert before[1] < 0.1 and after[1] > 0.5 and after[0] > 0.9

        # The same short run in both formats: the ONNX file is the user's own, with the other's weights.
        for ending in ("onnx", "safetensors"):
            harden(folder / f"short.{ending}", "--limit", "64", "--epochs", "1", "--holdout", "0")
        old, new = (onnx.load(it) for it in (source, folder / "short.onnx"))
        onnx.checker.check_model(new, full_check=True)
        assert (old.graph.input, old.graph.output) == (new.graph.input, new.graph.output)
        hardened.load_state_dict(load_file(folder / "short.safetensors"))
        image = (test[0][:1] - MEAN) / STD
        np.testing.assert_allclose(run(new, image.numpy()), hardened(image).detach().numpy(), atol=1e-4)


if __name__ == "__main__":
    main()
