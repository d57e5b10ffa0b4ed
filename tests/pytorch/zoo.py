"""Writes timm's and torchvision's classifiers as cases for tests/suite/onnx/cases.rs, skipping those already there."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
import torchvision
from huggingface_hub import hf_hub_download
from onnx_cases import as_pytorch, expect, export
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn


class Export(NamedTuple):
    """Which of PyTorch's exporters to run, and how. Without a batch, the model takes any."""

    new: bool
    opset: int
    batch: int | None

    def write(self, network: nn.Module, image: Tensor, path: Path) -> None:
        # With frozen weights, MultiheadAttention would become one operator that the old exporter doesn't know.
        torch.backends.mha.set_fastpath_enabled(False)
        example = image.repeat(self.batch or 2, 1, 1, 1)
        export(network, example, path, new=self.new, opset=self.opset, any_batch=self.batch is None)


def old(opset: int, batch: int | None = None) -> Export:
    return Export(False, opset, batch)


def new(opset: int, batch: int | None = None) -> Export:
    return Export(True, opset, batch)


# Each family's members, of which the first is timed. Names are timm's, or torchvision's after "tv_".
FAMILIES = {
    "resnet": {"tv_resnet18": [old(11), new(18, 1)], "resnet10t": [old(17, 1), new(20)]},
    "resnext": {"tv_resnext50_32x4d": [old(13, 1), new(20)]},
    "wideresnet": {"wide_resnet50_2": [old(17), new(18, 1)]},
    "densenet": {"tv_densenet121": [old(13), new(18, 1)]},
    "inception": {"inception_v3": [old(11, 1), new(20)]},
    "squeezenet": {"tv_squeezenet1_1": [old(10, 1), new(18)]},
    "mobilenet-v2": {"tv_mobilenet_v2": [old(10), new(20, 2)]},
    "mobilenet-v3": {"mobilenetv3_small_100": [old(17), new(18, 1)], "tv_mobilenet_v3_small": [old(11, 1), new(23)]},
    "efficientnet": {"efficientnet_b0": [old(13, 2), new(20)]},
    "regnet": {"regnety_002": [old(17), new(18, 1)]},
    "shufflenet": {"tv_shufflenet_v2_x1_0": [old(13), new(18)], "tv_shufflenet_v2_x0_5": [old(11, 2), new(20, 1)]},
    "convnext": {"convnext_atto": [old(13), new(20, 1)], "tv_convnext_tiny": [old(17, 1), new(18)]},
    "vit": {"vit_tiny_patch16_224": [old(17), new(18, 2)], "tv_vit_b_32": [old(14, 2), new(20)]},
    "deit": {"deit_tiny_distilled_patch16_224": [old(14, 1), new(23)]},
    "swin": {"swin_tiny_patch4_window7_224": [old(17, 2), new(20)], "tv_swin_t": [old(17), new(18, 2)]},
}
# A sample of what else is in use, whether or not gibbon reads it.
WIDER = {
    "tv_alexnet": old(11),
    "tv_vgg11": new(18, 1),
    "tv_googlenet": old(13, 1),
    "tv_mnasnet0_5": new(20),
    "tf_efficientnetv2_b0": old(17),
    "mobilenetv4_conv_small": new(18, 1),
    "ghostnet_100": old(13),
    "resnest14d": new(20),
    "res2net50_48w_2s": old(17, 1),
    "ecaresnet26t": new(18),
    "dm_nfnet_f0": old(17),
    "resnetv2_50x1_bit": new(20, 1),
    "repvgg_a0": old(11, 1),
    "dla34": new(18),
    "hrnet_w18_small": old(13),
    "legacy_xception": new(20, 1),
    "mixnet_s": old(17),
    "cspresnet50": new(18, 1),
    "convnextv2_atto": old(17),
    "mixer_s32_224": new(20),
    "poolformer_s12": old(17, 1),
    "mobilevit_xxs": new(18, 1),
    "levit_128s": old(17),
    "pvt_v2_b0": new(23, 1),
    "beit_base_patch16_224": old(17),
    "cait_xxs24_224": old(14, 1),
    "xcit_nano_12_p16_224": old(17),
    "eva02_tiny_patch14_224": new(20, 1),
    "swinv2_tiny_window8_256": old(17, 1),
    "maxvit_rmlp_pico_rw_256": old(17),
    "coatnet_nano_rw_224": new(18, 1),
    "edgenext_xx_small": old(17),
    "fastvit_t8": new(20, 1),
    "efficientvit_b0": old(17),
    "tiny_vit_5m_224": new(18, 1),
    "tf_mobilenetv3_small_100": new(18),
    "tf_efficientnet_lite0": old(11),
    "seresnext26d_32x4d": new(20, 1),
    "inception_resnet_v2": old(13),
    "rexnet_100": new(18, 1),
    "vit_small_patch14_dinov2": old(17, 1),
    "vit_base_patch32_clip_224": new(23),
    "caformer_s18": old(20),
    "efficientformerv2_s0": new(18, 1),
}
PRETRAINED = [
    "resnet18.a1_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "convnext_atto.d2_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
]
# Rounding now and then takes a unit across a kink, such as a ReLU's, and so changes one image's gradient.
# With enough images, the median one tells that from a mistake.
IMAGES = 16
OPTIONS: dict[str, dict[str, Any]] = {
    # Residual branches at full gain would amplify rounding far more than a trained network's do.
    "tv_resnet18": {"zero_init_residual": True},
    "tv_resnext50_32x4d": {"zero_init_residual": True},
    "resnet10t": {"act_layer": "gelu"},
    "wide_resnet50_2": {"act_layer": "silu"},
    "tv_googlenet": {"aux_logits": False, "init_weights": False, "transform_input": True},
}


def pictures(count: int, side: int) -> Tensor:
    """Noise at every scale, so that pictures still differ once they are pooled."""
    scales = [F.interpolate(torch.randn(count, 3, it, it), side, mode="bilinear") for it in (1, 4, 16, 64, side)]
    return (torch.stack(scales).sum(0) / 2).sigmoid()


def vary(name: str, values: Tensor) -> None:
    """Redraws a parameter that starts as a constant, which would hide a mistake in it or in the branch it scales."""
    if name.endswith("bias"):
        values.uniform_(-0.2, 0.2)
    elif values.abs().max() < 0.1:
        values.uniform_(0.1, 0.4)
    else:
        values.mul_(torch.rand_like(values) + 0.5)


def calibrate(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Fits a layer to its inputs, so that its outputs are about 1 in size."""
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
        # Weights that `vary` drew have one sign, and would give every output the same value.
        if layer.weight.min() >= 0:
            layer.weight.normal_()
        unbiased = layer.forward(inputs[0][:1]) - layer.forward(0 * inputs[0][:1])
        layer.weight.div_(unbiased.square().mean().sqrt())
    elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        variance, layer.running_mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
        # A few pictures can leave a channel almost constant.
        layer.running_var = variance + 0.1 * variance.mean()


def untrained(name: str) -> tuple[nn.Module, Tensor]:
    """A classifier with random weights that all bear on its logits, and images of its own size."""
    torch.manual_seed(0)
    options, network = OPTIONS.get(name, {}), nn.Module()
    if name.startswith("tv_"):
        network, side = torchvision.models.get_model(name.removeprefix("tv_"), **options), 224
    else:
        network = timm.create_model(name, num_classes=1000, **options)
        side = vars(network)["pretrained_cfg"]["input_size"][-1]
    for key, values in network.eval().requires_grad_(False).named_parameters():
        if values.min() == values.max():
            vary(key, values)
    hooks = [layer.register_forward_pre_hook(calibrate) for layer in network.modules()]
    network(pictures(4, side))
    for hook in hooks:
        hook.remove()
    # This drops the attention biases that some networks cache.
    return network.train().eval(), pictures(IMAGES, side)


def write_cases(folder: Path, name: str, exports: list[Export], *, with_gradient: bool) -> None:
    paths = {folder / f"{name}-{'new' if it.new else 'old'}.onnx": it for it in exports}
    if not (missing := [path for path in paths if not path.with_suffix(".json").exists()]):
        return
    network, images = untrained(name)
    images = images if with_gradient else images[:1]
    exact, rounded = (as_pytorch(network, images.numpy(), it) for it in (torch.float64, torch.float32))
    errors = [float(np.linalg.norm(rounded[key] - exact[key]) / np.linalg.norm(exact[key])) for key in exact]
    if not with_gradient:
        del exact["gradient"]
    for path in missing:
        if not path.exists():
            paths[path].write(network, images[:1], path)
        expect(path, images.numpy(), **exact, f32_errors=errors)
        print(f"{path.stem}: PyTorch's f32 logits within {errors[0]:.1e}, gradient within {errors[1]:.1e}", flush=True)


def write_pretrained(folder: Path, name: str, photos: Path) -> tuple[Path, Path, dict[str, int]]:
    """Gives the model's file, its published configuration's, and timm's class for each photo."""
    model, config, answers = (folder / f"{name}.{ending}" for ending in ("onnx", "config.json", "answers.json"))
    if not answers.exists():
        shutil.copyfile(hf_hub_download(f"timm/{name}", "config.json"), config)
        network = timm.create_model(name, pretrained=True).eval().requires_grad_(False)
        published = json.loads(config.read_text())["pretrained_cfg"]
        keys = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
        transform = create_transform(**{key: published[key] for key in keys})
        images = {path.name: transform(Image.open(path).convert("RGB"))[None] for path in sorted(photos.iterdir())}
        new(18).write(network, next(iter(images.values())), model)
        answers.write_text(json.dumps({file: int(network(image).argmax()) for file, image in images.items()}))
    return model, config, json.loads(answers.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", choices=["families", "wider", "pretrained"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these models of the sample")
    parser.add_argument("--photos", type=Path, help="a folder of pictures, for the pretrained models to classify")
    options = parser.parse_args()
    if options.sample == "pretrained" and not options.photos:
        parser.error("the pretrained models need --photos")
    members = {name: exports for family in FAMILIES.values() for name, exports in family.items()}
    samples: dict[str, tuple[list[str], Callable[[str], object]]] = {
        "families": (list(members), lambda name: write_cases(options.folder, name, members[name], with_gradient=True)),
        "wider": (list(WIDER), lambda name: write_cases(options.folder, name, [WIDER[name]], with_gradient=False)),
        "pretrained": (PRETRAINED, lambda name: write_pretrained(options.folder, name, options.photos)),
    }
    (names, write), failed = samples[options.sample], []
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or names:
        try:
            write(name)
        except Exception as error:
            print(f"{name}: {error!r:.500}", file=sys.stderr, flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"couldn't write {', '.join(failed)}")


if __name__ == "__main__":
    main()
