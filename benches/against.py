"""Times every row of `gibbon bench` in two binaries, turn and turn about, and prints the ratios.

Other work on the machine only ever adds time, so each row's figure is the best of its rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

NETWORKS = "paper,small,mlp,cifar,strided"
STEPS = "standard-50,mixed-50,standard-512,mixed-512,inference-1,inference-1000,pgd-100"


def seconds(binary: str, cache: str, network: str, part: str, budget: float) -> dict[str, float]:
    words = [binary, "bench", "--arch", network, "--only", part, "--seconds", str(budget), "--json"]
    result = json.loads(subprocess.check_output(words, env={**os.environ, "GIBBON_CACHE": cache}))
    steps = {f"{network} {step['name']}": step["seconds"] for step in result["steps"]}
    return {kernel["name"]: kernel["seconds"] for kernel in result["kernels"]} | steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the binary to compare with, such as an earlier release's")
    parser.add_argument("--gibbon", default="target/release/gibbon", help="this binary")
    parser.add_argument("--arch", default=NETWORKS, help="the networks")
    parser.add_argument("--only", default=f"kernels,{STEPS}", help="kernels, and steps by name")
    parser.add_argument("--seconds", type=float, default=0.5, help="about how long to time a row in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--floor", type=float, default=1 / 1.1, help="fail if a ratio is below this")
    options = parser.parse_args()
    networks = options.arch.split(",")
    parts = options.only.split(",")
    jobs = [("mlp", "kernels")] * ("kernels" in parts) + [(n, p) for n in networks for p in parts if p != "kernels"]

    print("| Row | This ms | The other ms | Speed |\n|---|--:|--:|--:|")
    ratios = []
    # An empty cache, so that neither is tuned.
    with tempfile.TemporaryDirectory() as cache:
        for network, part in jobs:
            binaries = [options.gibbon, options.other] * options.rounds
            runs = [seconds(binary, cache, network, part, options.seconds) for binary in binaries]
            for row in runs[0]:
                own, other = (min(run[row] for run in runs[side::2]) for side in (0, 1))
                ratios.append(other / own)
                print(f"| {row} | {1e3 * own:.3f} | {1e3 * other:.3f} | {other / own:.2f}× |", flush=True)
    if min(ratios) < options.floor:
        sys.exit(f"a ratio is below {options.floor:.2f}")


if __name__ == "__main__":
    main()
