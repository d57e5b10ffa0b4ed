"""Runs `gibbon bench` and the same work in PyTorch, one after the other, and prints the ratios.

It needs only the gibbon binary and PyTorch. On a GPU PyTorch uses CUDA; on a software adapter it
uses the CPU, with as many threads as there are cores.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import peer
import torch
from peer import Mode

# Tiny kernels are captured this many times over, or the replay's own cost would be all that shows.
KERNELS_PER_GRAPH = 20


def compare_kernels(kernels: list[dict[str, Any]], device: str, budget: float) -> None:
    graph = device == "cuda"
    copies = KERNELS_PER_GRAPH if graph else 1
    ways = [
        (mode, peer.kernels(mode, device)) for mode in (Mode(graph=graph, channels_last=it) for it in (False, True))
    ]
    print("\n| Kernel | gibbon ms | GFLOP/s | Against a plain f64 loop | PyTorch f32 ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for kernel in kernels:
        name, ours = kernel["name"], kernel["seconds"]
        prepared = (peer.prepare(works[name], mode, copies) for mode, works in ways)
        theirs = kernel["pytorch_seconds"] = min(peer.seconds(work, device, budget) for work in prepared) / copies
        rate = f"{kernel['gflops']:.1f}" if kernel["gflops"] else ""
        plain = kernel["reference_seconds"] / ours
        print(f"| {name} | {1e3 * ours:.4f} | {rate} | {plain:.1f}× | {1e3 * theirs:.4f} | {theirs / ours:.2f}× |")


def compare_steps(steps: list[dict[str, Any]], device: str, options: argparse.Namespace) -> None:
    header = "| Network | Step | gibbon ms | Images/s | PyTorch eager f32 ms | Ratio |"
    if device == "cuda":
        header += " gibbon's fastest ms | PyTorch's fastest ms | Ratio | Its mode |"
    print(f"\n{header}\n|---|---|" + "--:|" * (header.count("|") - 3))
    for step in steps:
        ours, task = step["seconds"], step["task"]
        work = (step["architecture"], task, step["batch_size"])
        eager, _ = peer.fastest(*work, peer.eager_modes(task), device, options.seconds)
        step["pytorch_seconds"] = eager
        row = f"| {step['network']} | {step['name']} | {1e3 * ours:.3f} | {step['images_per_second']:,.0f} |"
        row += f" {1e3 * eager:.3f} | {eager / ours:.2f}× |"
        if device == "cuda":
            modes = peer.fast_modes(task, step["network"] in options.compile.split(","))
            best, mode = peer.fastest(*work, modes, device, options.seconds)
            step["pytorch_fastest_seconds"], step["pytorch_fastest_mode"] = best, mode
            ours = min(ours, step.get("f16_seconds", ours))
            row += f" {1e3 * ours:.3f} | {1e3 * best:.3f} | {best / ours:.2f}× | {mode} |"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `gibbon bench`.")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="the binary")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long to time each row")
    parser.add_argument("--compile", default="paper", help="the networks that torch.compile is tried on (slow)")
    parser.add_argument("--save", type=Path, help="also write every figure to this JSON file")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if a step's ratio to eager is below this")
    parser.add_argument("--commands", action="store_true", help="also time whole commands (needs SciPy)")
    options, passed_on = parser.parse_known_args()

    command = [options.gibbon, "bench", "--json", "--seconds", str(options.seconds), *passed_on]
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if finished.returncode != 0:
        sys.exit(finished.returncode)
    report = json.loads(finished.stdout)
    device = "cpu" if report["adapter"]["software"] else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("gibbon ran on a GPU, but PyTorch has no CUDA device to compare it with")
    if device == "cuda" and report["steps"] and "--precision" not in passed_on:
        # Without matrix units this fails and says so, and f32 is then gibbon's fastest.
        half = subprocess.run([*command, "--precision", "f16"], stdout=subprocess.PIPE, check=False)
        for step, other in zip(report["steps"], json.loads(half.stdout or "{}").get("steps", []), strict=False):
            step["f16_seconds"] = other["seconds"]
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"gibbon on {report['adapter']['name']} ({report['adapter']['driver']})")
    print(f"PyTorch {torch.__version__} on {hardware}. A ratio above 1 means that gibbon is faster.")

    if report["kernels"]:
        compare_kernels(report["kernels"], device, options.seconds)
    if report["steps"]:
        compare_steps(report["steps"], device, options)
    if options.commands:
        import commands

        commands.compare(options.gibbon, device, options.seconds)
    if options.save:
        options.save.write_text(json.dumps(report))
    if any(step["pytorch_seconds"] / step["seconds"] < options.floor for step in report["steps"]):
        sys.exit(f"a step is below {options.floor}× PyTorch")


if __name__ == "__main__":
    main()
