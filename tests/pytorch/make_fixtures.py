"""Writes tests/fixtures: PyTorch's results on a tiny network, and NPZ files as NumPy saves them."""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

FIXTURES = Path(__file__).parent.parent / "fixtures"
ALPHA, EPSILON, LEARNING_RATE, STEPS = 0.25, 0.125, 0.01, 3
LAYERS = [
    {"type": "conv", "channels": 4, "kernel": [3, 2], "padding": [1, 0]},
    {"type": "relu"},
    {"type": "max-pool", "kernel": 2},
    {"type": "conv", "channels": 4, "kernel": 3, "padding": "same", "dilation": 2, "groups": 2},
    {"type": "add", "with": "pool1"},
    {"type": "max-pool", "kernel": 3, "stride": [1, 2], "padding": 1},
    {"type": "conv", "channels": 5, "kernel": 2, "stride": [2, 1], "padding": [0, 1, 1, 0]},
    {"type": "dense", "units": 6},
    {"type": "relu"},
    {"type": "dense"},
]


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(2, 4, (3, 2), padding=(1, 0))
        self.conv2 = nn.Conv2d(4, 4, 3, padding="same", dilation=2, groups=2)
        self.conv3 = nn.Conv2d(4, 5, 2, stride=(2, 1))
        self.fc1 = nn.Linear(5 * 3 * 2, 6)
        self.fc2 = nn.Linear(6, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.conv1(x).relu(), 2)
        x = F.max_pool2d(self.conv2(x) + x, 3, stride=(1, 2), padding=1)
        x = self.conv3(F.pad(x, (1, 0, 0, 1)))
        return self.fc2(self.fc1(x.flatten(1)).relu())  # type: ignore[no-any-return]


def save_model(name: str, tensors: dict[str, Tensor]) -> None:
    shape = {"channels": 2, "height": 10, "width": 9}
    architecture = {"input": shape, "classes": 3, "description": {"layers": LAYERS}}
    metadata = {"gibbon": json.dumps({"format": "model", "format_version": 1, "architecture": architecture})}
    save_file({key: value.float() for key, value in tensors.items()}, FIXTURES / f"{name}.safetensors", metadata)


def fgsm(net: Net, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    probe = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(net(probe), labels), probe)
    return (images + EPSILON * gradient.sign()).clamp(0, 1), gradient


def network_fixture() -> None:
    torch.manual_seed(0)
    net = Net().double()
    images, labels = torch.randint(65, (3, 2, 10, 9)).double() / 64, torch.tensor([2, 0, 1])
    # A flat background makes ties in the pools.
    images[:, :, 4:, :6] = 0
    save_model("pytorch-start", net.state_dict())
    loss = F.cross_entropy(net(images), labels)
    gradients = torch.autograd.grad(loss, list(net.parameters()))
    save_model("pytorch-gradients", dict(zip(net.state_dict(), gradients, strict=True)))
    adversarial, image_gradient = fgsm(net, images, labels)
    results = {"images": images, "labels": labels, "logits": net(images), "loss": loss}
    results |= {"image_gradient": image_gradient, "fgsm": adversarial}
    (FIXTURES / "pytorch.json").write_text(json.dumps({key: it.flatten().tolist() for key, it in results.items()}))

    adam = torch.optim.Adam(net.parameters(), LEARNING_RATE)
    for _ in range(STEPS):
        losses = [F.cross_entropy(net(batch), labels) for batch in (fgsm(net, images, labels)[0], images)]
        adam.zero_grad()
        torch.autograd.backward(ALPHA * losses[0] + (1 - ALPHA) * losses[1])
        adam.step()
    save_model("pytorch-trained", net.state_dict())


def npz_fixtures() -> None:
    folder = FIXTURES / "npz"
    folder.mkdir(exist_ok=True)
    pixels, labels = np.arange(3 * 3 * 5 * 2, dtype=np.uint8).reshape(3, 3, 5, 2), np.array([2, 0, 1])
    images = pixels.astype(np.float32) / 255
    np.savez(folder / "good-plain.npz", images=images, labels=labels, success=labels > 0)
    np.savez_compressed(folder / "good-bytes.npz", images=pixels, labels=labels.astype(np.uint8)[:, None])
    np.savez(folder / "good-fortran.npz", images=np.asfortranarray(images, np.float64), labels=labels.astype(float))
    np.savez(folder / "good-big-endian.npz", images=images.astype(">f4"), labels=labels.astype(">i4"))
    np.savez(folder / "good-channels-last.npz", images=pixels.transpose(0, 2, 3, 1).astype(int), labels=labels)
    np.savez(folder / "unlabelled.npz", images=images[:, 0])
    np.savez(folder / "unnamed.npz", images)
    np.savez(folder / "unscaled.npz", images=pixels.astype(np.float32))
    np.savez(folder / "nan.npz", images=np.where(pixels == 40, np.nan, images))
    np.savez(folder / "empty.npz", images=images[:0])
    np.savez(folder / "one-hot.npz", images=images, labels=np.eye(3)[labels])
    np.savez(folder / "negative-label.npz", images=images, labels=labels - 1)
    np.savez(folder / "few-labels.npz", images=images, labels=labels[:2])
    np.savez(folder / "text-labels.npz", images=images, labels=np.array(["a", "b", "c"]))


if __name__ == "__main__":
    network_fixture()
    npz_fixtures()
