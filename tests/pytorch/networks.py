"""PyTorch networks to export: random ones, ResNet-18 at CIFAR size, and a plain ONNX graph run in PyTorch."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.body(x) + self.shortcut(x))  # type: ignore[no-any-return]


class Normalize(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.rand(channels)), nn.Buffer(torch.rand(channels) + 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean[:, None, None]) / self.std.view(1, -1, 1, 1)


def settled(network: nn.Sequential) -> nn.Sequential:
    """In evaluation mode, with batch statistics that are not the identity."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for name, values in layer.state_dict().items():
                if values.is_floating_point():
                    values.uniform_(*((0.5, 1.5) if name in ("weight", "running_var") else (-0.3, 0.3)))
    return network.eval().requires_grad_(False)


def resnet18() -> nn.Sequential:
    def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
        )

    torch.manual_seed(0)
    layers, inputs = [convolution(3, 64, 3, 1), nn.ReLU()], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        body = nn.Sequential(convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1))
        layers.append(Residual(body, nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)))
        inputs = outputs
    return settled(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)))


def random_layer(draw: random.Random, channels: int) -> nn.Module:
    def pair(low: int, high: int) -> tuple[int, int]:
        return draw.randint(low, high), draw.randint(low, high)

    def coin() -> bool:
        return draw.random() < 0.5

    groups = draw.choice([it for it in (1, 1, 2, channels) if channels % it == 0])
    pads, mode = (*pair(0, 2), *pair(0, 2)), draw.choice(["constant", "reflect", "replicate"])
    layers = [
        nn.Conv2d(
            channels, groups * draw.randint(1, 5), pair(1, 4), pair(1, 2), pair(0, 2), pair(1, 2), groups, coin()
        ),
        nn.Conv2d(channels, draw.randint(1, 9), draw.choice([1, 3, 5]), padding="same"),
        nn.MaxPool2d(pair(2, 3), pair(1, 2), pair(0, 1), ceil_mode=coin()),
        nn.AvgPool2d(pair(2, 3), pair(1, 2), pair(0, 1), count_include_pad=coin()),
        nn.BatchNorm2d(channels),
        Normalize(channels),
        Residual(nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels)), nn.Identity()),
        Apply(lambda x: F.pad(x, pads, mode)),
        draw.choice([nn.ReLU(), nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh()]),
        draw.choice([nn.Dropout(), Apply(lambda x: 1 - 2 * x), Apply(lambda x: x.transpose(2, 3))]),
    ]
    return draw.choice(layers)


def random_network(seed: int) -> tuple[nn.Sequential, Tensor]:
    """A network of random layers and shapes, and three images for it."""
    draw, _ = random.Random(seed), torch.manual_seed(seed)
    images = torch.rand(3, draw.choice([1, 3]), draw.randint(8, 20), draw.randint(8, 20))
    network = nn.Sequential()
    while len(network) < 7:
        longer = nn.Sequential(*network, random_layer(draw, network(images).shape[1])).eval()
        maps = longer(images)
        # A ReLU can silence a narrow network, whose gradient would then check nothing.
        if (min(maps.shape[2:]) >= 7 or len(longer) == 7) and maps.std(0).mean() > 1e-3:
            network = longer
    heads = [
        nn.Flatten(),
        Apply(lambda x: x.reshape(x.size(0), -1)),
        Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1)),
        Apply(lambda x: x.mean((2, 3))),
        Apply(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze(3).squeeze(2)),
    ]
    network.append(draw.choice(heads))
    hidden = nn.Linear(network(images).shape[1], 11, bias=seed % 3 > 0)
    return settled(network.extend([hidden, nn.BatchNorm1d(11), nn.Tanh(), nn.Linear(11, draw.randint(2, 12))])), images


class FromOnnx(nn.Module):
    """A chain of the operators that LeNet-like files use, without a final softmax."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        stored = {it.name: torch.tensor(onnx.numpy_helper.to_array(it)) for it in graph.initializer}
        self.steps = [
            (node.op_type, {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute})
            for node in graph.node
        ]
        self.weights = nn.ModuleList(
            nn.ParameterList(nn.Parameter(stored[name].float(), False) for name in node.input[1:])
            for node in graph.node
        )

    def forward(self, x: Tensor) -> Tensor:
        for (operator, attributes), weights in zip(self.steps, self.weights, strict=True):
            x = self.step(operator, attributes, x, list(weights.parameters()))
        return x

    @staticmethod
    def step(operator: str, given: dict[str, Any], x: Tensor, weights: list[Any]) -> Tensor:
        match operator:
            case "Conv":
                padding = "same" if given.get("auto_pad") == b"SAME_UPPER" else given["pads"][:2]
                return F.conv2d(x, weights[0], weights[1], given["strides"], padding)
            case "MaxPool":
                return F.max_pool2d(x, given["kernel_shape"], given["strides"])
            case "BatchNormalization":
                return F.batch_norm(x, weights[2], weights[3], weights[0], weights[1], eps=given["epsilon"])
            case "Gemm":
                return F.linear(x, weights[0] if given["transB"] else weights[0].T, weights[1].flatten())
            case "Relu":
                return x.relu()
            case "Flatten" | "Reshape":
                return x.flatten(1)
            case "LogSoftmax":
                return x
        raise NotImplementedError(operator)
