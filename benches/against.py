"""Times two binaries, turn and turn about, on every row of `gibbon bench` or on model files, and prints the ratios.

Other work on the machine only ever adds time, so each row's figure is the best of its rounds.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

NETWORKS = "paper,small,mlp,cifar,strided"
STEPS = "standard-50,mixed-50,standard-512,mixed-512,inference-1,inference-1000,pgd-100"
# For a model file. The budget is so small that no image is fooled, and PGD takes every step.
IMAGES, FEW_IMAGES, PGD = 32, 8, "--attack pgd --epsilon 1e-6 --steps 4"

# Gives the seconds of some rows, in this binary.
Job = Callable[[str], dict[str, float]]


def run(binary: str, words: list[object]) -> tuple[Any, float]:
    """What a command printed, and the seconds that it took."""
    start = time.perf_counter()
    printed = subprocess.check_output([binary, *map(str, words), "--json"])
    return json.loads(printed), time.perf_counter() - start


def bench(network: str, part: str, budget: float, binary: str) -> dict[str, float]:
    result, _ = run(binary, ["bench", "--arch", network, "--only", part, "--seconds", budget])
    steps = {f"{network} {step['name']}": step["seconds"] for step in result["steps"]}
    return {kernel["name"]: kernel["seconds"] for kernel in result["kernels"]} | steps


def labelled_noise(gibbon: str, model: Path, folder: Path) -> Path:
    """Random images with the model's own answers as their labels."""
    shape, path = run(gibbon, ["inspect", model])[0]["input"], folder / f"{model.stem}.npz"
    images = np.random.default_rng(0).integers(256, size=(IMAGES, *shape), dtype=np.uint8)
    np.savez(path, images=images)
    answers = run(gibbon, ["predict", model, "--data", path])[0]["predictions"]
    np.savez(path, images=images, labels=[it["class"] for it in answers])
    return path


def commands(model: Path, data: Path, binary: str) -> dict[str, float]:
    """Whole commands with their default batch sizes, start-up included."""
    attack = ["attack", model, "--data", data, "--out", data.with_suffix(".out.npz"), "--limit", FEW_IMAGES]
    return {
        f"{model.stem} predict, {IMAGES} images": run(binary, ["predict", model, "--data", data])[1],
        f"{model.stem} PGD, {FEW_IMAGES} images": run(binary, [*attack, *PGD.split()])[1],
    }


def best_of_rounds(job: Job, options: argparse.Namespace) -> dict[str, list[float]]:
    """Each row's seconds in this binary and in the other."""
    runs: list[dict[str, float]] = []
    for done in range(1, options.rounds + options.retries + 1):
        runs += [job(options.gibbon), job(options.other)]
        best = {row: [min(it[row] for it in runs[side::2]) for side in (0, 1)] for row in runs[0]}
        if done >= options.rounds and all(other / own >= options.floor for own, other in best.values()):
            break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the binary to compare with, such as an earlier release's")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="this binary")
    parser.add_argument("--arch", default=NETWORKS, help="the networks")
    parser.add_argument("--only", default=f"kernels,{STEPS}", help="kernels, and steps by name")
    parser.add_argument("--models", nargs="+", type=Path, help="time commands on these files instead")
    parser.add_argument("--seconds", type=float, default=0.5, help="about how long to time a row in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--retries", type=int, default=0, help="further rounds, while a row is below the floor")
    parser.add_argument("--floor", type=float, default=1 / 1.1, help="fail if a ratio is below this")
    options = parser.parse_args()
    networks = options.arch.split(",")
    parts = options.only.split(",")
    pairs = [("mlp", "kernels")] * ("kernels" in parts) + [(n, p) for n in networks for p in parts if p != "kernels"]
    jobs: list[Job] = [functools.partial(bench, network, part, options.seconds) for network, part in pairs]

    print("| Row | This ms | The other ms | Speed |\n|---|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        # An empty cache, so that neither is tuned.
        os.environ["GIBBON_CACHE"] = folder
        if options.models:
            data = {it: labelled_noise(options.gibbon, it, Path(folder)) for it in options.models}
            jobs = [functools.partial(commands, *pair) for pair in data.items()]
        for job in jobs:
            for row, (own, other) in best_of_rounds(job, options).items():
                ratios.append(other / own)
                print(f"| {row} | {1e3 * own:.3f} | {1e3 * other:.3f} | {other / own:.2f}× |", flush=True)
    if min(ratios) < options.floor:
        sys.exit(f"a ratio is below {options.floor:.2f}")


if __name__ == "__main__":
    main()
