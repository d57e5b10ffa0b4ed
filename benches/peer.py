"""The work of `gibbon bench`, written in PyTorch as someone who wants it fast would write it."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Work = Callable[[], object]
RADIUS = 0.25


@dataclass(frozen=True)
class Mode:
    """One way to run PyTorch."""

    precision: str = "f32"  # f32, tf32 or bf16
    graph: bool = False
    compiled: bool = False
    channels_last: bool = False
    # Whether FGSM's forward pass also serves the clean term, as it does in gibbon.
    shared: bool = False

    def __str__(self) -> str:
        flags = [name for name in ("graph", "compiled", "channels_last", "shared") if getattr(self, name)]
        return ", ".join([self.precision, *flags]).replace("_", " ")

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format


def build(architecture: dict[str, Any]) -> nn.Sequential:
    """A chain of layers from gibbon's description."""
    shape = architecture["input"]
    probe = torch.zeros(1, shape["channels"], shape["height"], shape["width"])
    layers: list[nn.Module] = []
    for entry in architecture["description"]["layers"]:
        kind = entry["type"]
        if "from" in entry or kind == "add":
            raise SystemExit("the PyTorch benchmark takes only chains of layers")
        layer: nn.Module
        if kind == "conv":
            settings = {key: entry[key] for key in ("stride", "padding", "dilation", "groups")}
            layer = nn.Conv2d(probe.shape[1], entry["channels"], entry["kernel"], **settings)
        elif kind == "dense":
            units = entry["units"] or architecture["classes"]
            layer = nn.Sequential(nn.Flatten(), nn.Linear(probe.numel(), units))
        elif kind == "max-pool":
            padding = 0 if entry["padding"] == "valid" else entry["padding"]
            layer = nn.MaxPool2d(entry["kernel"], entry["stride"], padding)
        else:
            layer = nn.ReLU() if kind == "relu" else nn.Dropout(entry["rate"])
        probe = layer(probe)
        # Pooling first gives the same result, and leaves ReLU a quarter of the work.
        swap = kind == "max-pool" and bool(layers) and isinstance(layers[-1], nn.ReLU)
        layers.insert(len(layers) - swap, layer)
    return nn.Sequential(*layers)


class Steps:
    """Training, inference and PGD on one network, with the data on the device."""

    def __init__(self, architecture: dict[str, Any], size: int, mode: Mode, device: str) -> None:
        self.size, self.mode, self.device = size, mode, device
        self.net = build(architecture).to(device, memory_format=mode.layout)  # type: ignore[call-overload]
        self.parameters = list(self.net.parameters())
        self.adam = torch.optim.Adam(self.parameters, 1e-4, fused=True, capturable=mode.graph)
        dropouts = [i for i, layer in enumerate(self.net) if isinstance(layer, nn.Dropout)]
        split = dropouts[0] if dropouts else len(self.net)
        self.trunk, self.head = self.net[:split], self.net[split:]
        self.plain_head = nn.Sequential(*(it for it in self.head if not isinstance(it, nn.Dropout)))

        shape = architecture["input"]
        self.images = torch.rand(5000, shape["channels"], shape["height"], shape["width"], device=device)
        self.labels = torch.randint(architecture["classes"], (5000,), device=device)
        self.order = torch.randperm(5000, device=device)[:size]
        self.batch = self.images[:size].contiguous(memory_format=mode.layout)
        self.weights = torch.tensor([0.5, 0.4, 0.1], device=device).repeat_interleave(size) / size

        def speed_up(function: Callable[..., Any]) -> Callable[..., Any]:
            return torch.compile(function, dynamic=False) if mode.compiled else function

        self.logits, self.attack_loss = speed_up(self._logits), speed_up(self._attack_loss)
        self.standard_loss, self.mixed_loss = speed_up(self._standard_loss), speed_up(self._mixed_loss)
        self.project = speed_up(self._project)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, self.mode.precision == "bf16", cache_enabled=False)

    def _logits(self, images: Tensor) -> Tensor:
        with self.autocast():
            return self.plain_head(self.trunk(images))  # type: ignore[no-any-return]

    def _attack_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        # Detached weights spare a compiled backward pass their gradients.
        net = nn.Sequential(*self.trunk, *self.plain_head)
        with self.autocast():
            weights = {name: value.detach() for name, value in net.named_parameters()}
            logits = torch.func.functional_call(net, weights, images) if self.mode.compiled else net(images)
            return F.cross_entropy(logits, labels, reduction="sum")

    def _standard_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with self.autocast():
            return F.cross_entropy(self.net(images), labels)

    def _mixed_loss(self, clean: Tensor, gradient: Tensor, labels: Tensor, features: Tensor | None) -> Tensor:
        noise = torch.randint_like(clean, 2) * 2 - 1
        changed = [(clean + RADIUS * signs).clamp(0, 1) for signs in (gradient.sign(), noise)]
        with self.autocast():
            if features is None:
                features = self.trunk(torch.cat([clean, *changed]))
            else:
                features = torch.cat([features, self.trunk(torch.cat(changed))])
            losses = F.cross_entropy(self.head(features), labels.repeat(3), reduction="none")
        return (losses * self.weights).sum()

    @staticmethod
    def _project(images: Tensor, gradient: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return torch.add(images, gradient.sign(), alpha=2.5 * RADIUS / 40).clamp_(low, high)

    def draw(self) -> tuple[Tensor, Tensor]:
        return self.images[self.order].contiguous(memory_format=self.mode.layout), self.labels[self.order]

    def descend(self, loss: Tensor) -> None:
        self.adam.zero_grad()
        loss.backward(inputs=self.parameters)  # type: ignore[no-untyped-call]
        self.adam.step()

    def standard(self) -> None:
        self.descend(self.standard_loss(*self.draw()))

    def mixed(self) -> None:
        clean, labels = self.draw()
        probe, features = clean.detach().requires_grad_(), None
        if self.mode.shared:
            with self.autocast():
                features = self.trunk(probe)
                loss = F.cross_entropy(self.plain_head(features), labels, reduction="sum")
        else:
            loss = self.attack_loss(probe, labels)
        (gradient,) = torch.autograd.grad(loss, probe, retain_graph=self.mode.shared)
        self.descend(self.mixed_loss(clean, gradient, labels, features))

    def inference(self) -> None:
        with torch.no_grad():
            self.logits(self.batch)

    def pgd(self) -> None:
        labels = self.labels[: self.size]
        low, high = (self.batch - RADIUS).clamp(min=0), (self.batch + RADIUS).clamp(max=1)
        images = (self.batch + torch.empty_like(self.batch).uniform_(-RADIUS, RADIUS)).clamp_(0, 1)
        for _ in range(40):
            probe = images.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self.attack_loss(probe, labels), probe)
            images = self.project(images, gradient, low, high)
        with torch.no_grad():
            self.logits(images)


def kernels(mode: Mode, device: str) -> dict[str, Work]:
    """The counterpart of each timed kernel case, with what gibbon fuses into it."""

    def random(*shape: int) -> Tensor:
        values = torch.randn(shape, device=device)
        return values.contiguous(memory_format=mode.layout) if len(shape) == 4 else values

    def convolution(name: str, inputs: int, outputs: int, side: int) -> dict[str, Work]:
        x, weight, bias = random(50, inputs, side, side), random(outputs, inputs, 5, 5), random(outputs)
        after = random(50, outputs, side, side)

        def backward(*wanted: bool) -> Work:
            geometry = ([1, 1], [2, 2], [1, 1], False, [0, 0], 1)
            return lambda: torch.ops.aten.convolution_backward(after, x, weight, [outputs], *geometry, wanted)

        return {
            f"{name} forward": lambda: F.max_pool2d(F.conv2d(x, weight, bias, padding=2), 2).relu_(),
            f"{name} input gradient": backward(True, False, False),
            f"{name} weight gradient": backward(False, True, True),
        }

    def dense(name: str, inputs: int, outputs: int, rule: Callable[[Tensor], Tensor]) -> dict[str, Work]:
        x, weight, bias, after = random(50, inputs), random(outputs, inputs), random(outputs), random(50, outputs)
        return {
            f"{name} forward": lambda: rule(F.linear(x, weight, bias)),
            f"{name} input gradient": lambda: after @ weight,
            f"{name} weight gradient": lambda: (after.T @ x, after.sum(0)),
        }

    def activate(values: Tensor) -> Tensor:
        return F.dropout(values.relu(), 0.3)

    square, hidden, images, maps = random(1024, 1024), random(50, 1024), random(50, 784), random(50, 32, 28, 28)
    pooled, winners = F.max_pool2d(maps, 2, return_indices=True)
    logits, labels = random(50, 10).requires_grad_(), torch.randint(10, (50,), device=device)
    weights = random(3137, 1024).requires_grad_()
    weights.grad = random(3137, 1024)
    unpool = torch.ops.aten.max_pool2d_with_indices_backward
    return {
        **convolution("conv1", 1, 32, 28),
        **convolution("conv2", 32, 64, 14),
        **dense("fc1", 3136, 1024, activate),
        **dense("fc2", 1024, 10, lambda values: values),
        "matmul 1024×1024×1024": lambda: square @ square,
        "max-pool": lambda: F.max_pool2d(maps, 2, return_indices=True),
        "max-pool gradient": lambda: unpool(pooled, maps, [2, 2], [2, 2], [0, 0], [1, 1], False, winners),
        "relu and dropout": lambda: activate(hidden),
        "relu and dropout gradient": lambda: torch.ops.aten.threshold_backward(hidden * 2, hidden, 0),
        "cross-entropy": lambda: torch.autograd.grad(F.cross_entropy(logits, labels), logits),
        "adam": torch.optim.Adam([weights], fused=True, capturable=mode.graph).step,
        "sign noise": lambda: torch.add(images - RADIUS, torch.randint_like(images, 2), alpha=2 * RADIUS).clamp_(0, 1),
        "fgsm step": lambda: torch.add(images, images.sign(), alpha=RADIUS).clamp_(0, 1),
    }


def prepare(work: Work, mode: Mode, copies: int = 1) -> Work:
    """Sets the precision, warms the work up, and captures `copies` of it if the mode has graphs."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = mode.precision != "f32"
    if not mode.graph:
        work()
        return work
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(copies):
            work()
    # The graph replays on the tensors that `work` holds, so it must outlive the replays.
    return lambda: (graph.replay(), work)  # type: ignore[func-returns-value]


def seconds(work: Work, device: str, budget: float) -> float:
    """Seconds for one run, measured as `gibbon bench` does: the median of five samples."""

    def each(times: int) -> float:
        start = time.perf_counter()
        for _ in range(times):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / times

    each(1)
    times = 1
    while each(times) * times < budget / 10:
        times *= 2
    return statistics.median(each(times) for _ in range(5))


def eager_modes(task: str) -> list[Mode]:
    sharing = [False, True] if task == "mixed" else [False]
    return [Mode(channels_last=last, shared=shared) for last in (False, True) for shared in sharing]


def fast_modes(task: str, compiled: bool) -> list[Mode]:
    ways = itertools.product(("tf32", "bf16"), eager_modes(task))
    modes = [Mode(precision, True, False, way.channels_last, way.shared) for precision, way in ways]
    return modes + [Mode(precision, True, True, True) for precision in ("tf32", "bf16") if compiled]


def fastest(
    architecture: dict[str, Any], task: str, size: int, modes: list[Mode], device: str, budget: float
) -> tuple[float, str]:
    """The seconds and the name of the fastest of `modes` on one task."""

    def time_in(mode: Mode) -> tuple[float, str]:
        torch.compiler.reset()
        return seconds(prepare(getattr(Steps(architecture, size, mode, device), task), mode), device, budget), str(mode)

    return min(map(time_in, modes))
