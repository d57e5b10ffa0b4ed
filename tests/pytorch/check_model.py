"""Loads a saved `paper` or `small` model into plain PyTorch, and compares logits and FGSM accuracy."""

import argparse
import gzip
import json
import subprocess
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

LOGIT_TOLERANCE = 1e-4
FGSM_TOLERANCE = 0.005


class Net(nn.Module):
    def __init__(self, first: int, second: int, hidden: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, first, 5, padding="same")
        self.conv2 = nn.Conv2d(first, second, 5, padding="same")
        self.fc1 = nn.Linear(second * 7 * 7, hidden)
        self.fc2 = nn.Linear(hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.conv1(x).relu(), 2)
        x = F.max_pool2d(self.conv2(x).relu(), 2)
        return self.fc2(self.fc1(x.flatten(1)).relu())  # type: ignore[no-any-return]


def read_idx(path: Path, header: int) -> Tensor:
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())[header:]), dtype=torch.uint8)


def correct_under_fgsm(net: Net, images: Tensor, labels: Tensor, epsilon: float) -> int:
    probe = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(net(probe), labels, reduction="sum"), probe)
    return int((net((images + epsilon * gradient.sign()).clamp(0, 1)).argmax(1) == labels).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True, help="a folder with MNIST's gzipped files")
    parser.add_argument("--gibbon", default="target/release/gibbon")
    parser.add_argument("--limit", type=int, default=10_000)
    options = parser.parse_args()

    def gibbon(*words: str) -> Any:  # noqa: ANN401
        common = [options.model, "--data", str(options.data), "--limit", str(options.limit), "--json"]
        return json.loads(subprocess.check_output([options.gibbon, *words, *common]))

    weights = load_file(options.model)
    net = Net(*(len(weights[f"{layer}.bias"]) for layer in ("conv1", "conv2", "fc1"))).requires_grad_(False)
    net.load_state_dict(weights)
    images = read_idx(options.data / "t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[: options.limit] / 255
    labels = read_idx(options.data / "t10k-labels-idx1-ubyte.gz", 8)[: options.limit].long()

    expected = torch.cat([net(batch) for batch in images.chunk(20)])
    found = torch.tensor([row["logits"] for row in gibbon("predict")["predictions"]])
    error = float(((found - expected).norm(dim=1) / expected.norm(dim=1)).max())
    graded = gibbon("eval", "--attack", "fgsm")
    batches = zip(images.chunk(20), labels.chunk(20), strict=True)
    theirs = sum(correct_under_fgsm(net, *batch, graded["epsilon"]) for batch in batches) / len(images)
    ours = graded["accuracy"]["fgsm"]
    print(f"{options.model}: logits differ by {error:.1e}; FGSM accuracy {ours:.4f}, and {theirs:.4f} in PyTorch")
    if not (error < LOGIT_TOLERANCE and abs(ours - theirs) <= FGSM_TOLERANCE):
        raise SystemExit("gibbon and PyTorch disagree")


if __name__ == "__main__":
    main()
