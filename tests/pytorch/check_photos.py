"""Checks that pretrained models give timm's answers in gibbon, straight from the picture files."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from zoo import PRETRAINED, write_pretrained

# Decoders and filters round differently, which can turn a near tie.
LEAST_PERCENT = 98


def agrees(name: str, options: argparse.Namespace, folder: Path) -> bool:
    model, config, answers = write_pretrained(folder, name, options.photos)
    words = [options.gibbon, "predict", model, "--data", options.photos, "--preprocessing", config, "--json"]
    ours = {Path(row["file"]).name: row["class"] for row in json.loads(subprocess.check_output(words))["predictions"]}
    others = [file for file, answer in answers.items() if ours.get(file) != answer]
    same = len(answers) - len(others)
    print(f"{name}: timm's answer on {same} of {len(answers)} photos", *others, sep="\n  not on ", flush=True)
    return 100 * same >= LEAST_PERCENT * len(answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=PRETRAINED, help="timm's names for them")
    parser.add_argument("--gibbon", default="target/release/gibbon")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of pictures")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports and timm's answers between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if wrong := [name for name in options.models if not agrees(name, options, folder)]:
            raise SystemExit(f"gibbon and timm disagree on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
