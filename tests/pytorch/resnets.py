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


class ResNet(nn.Module):
    def __init__(self, stages: list[int], blocks: int, channels: int = 3, classes: int = 10) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, stages[0], 3, 1, 1, bias=False), nn.BatchNorm2d(stages[0])
        for stage, (inputs, outputs) in enumerate(zip([stages[0], *stages], stages, strict=False)):
            rest = [Block(outputs, outputs, 1) for _ in range(blocks - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(Block(inputs, outputs, 2 if stage else 1), *rest))
        self.fc = nn.Linear(stages[-1], classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.bn1(self.conv1(x)))
        for name, stage in self.named_children():
            x = stage(x) if name.startswith("layer") else x
        return F.linear(x.mean((2, 3)), self.fc.weight, self.fc.bias)


def built_in(name: str) -> ResNet:
    return {"resnet20": lambda: ResNet([16, 32, 64], 3), "resnet18": lambda: ResNet([64, 128, 256, 512], 2)}[name]()
