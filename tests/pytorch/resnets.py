"""gibbon's built-in ResNets in PyTorch, under the same names, so that weights load both ways."""

import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*projection if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Sequential(*[nn.Conv2d(inputs, outputs, 1, stride, bias=False)] if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu(self.bn1(x))
        other: Tensor = self.shortcut(activated) if self.shortcut else x
        return other.add(self.conv2(F.relu(self.bn2(self.conv1(activated)))))


class ResNet(nn.Module):
    def __init__(
        self, stages: list[int], blocks: int, channels: int = 3, classes: int = 10, *, preactivated: bool = False
    ) -> None:
        super().__init__()
        self.preactivated, block = preactivated, PreActBlock if preactivated else Block
        self.conv1 = nn.Conv2d(channels, stages[0], 3, 1, 1, bias=False)
        if preactivated:
            self.bn = nn.BatchNorm2d(stages[-1])
        else:
            self.bn1 = nn.BatchNorm2d(stages[0])
        for stage, (inputs, outputs) in enumerate(zip([stages[0], *stages], stages, strict=False)):
            rest = [block(outputs, outputs, 1) for _ in range(blocks - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(block(inputs, outputs, 2 if stage else 1), *rest))
        self.fc = nn.Linear(stages[-1], classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x) if self.preactivated else F.relu(self.bn1(self.conv1(x)))
        for name, stage in self.named_children():
            x = stage(x) if name.startswith("layer") else x
        x = F.relu(self.bn(x)) if self.preactivated else x
        return F.linear(x.mean((2, 3)), self.fc.weight, self.fc.bias)


def built_in(name: str) -> ResNet:
    if name == "resnet20":
        return ResNet([16, 32, 64], 3)
    return ResNet([64, 128, 256, 512], 2, preactivated=name == "preact-resnet18")
