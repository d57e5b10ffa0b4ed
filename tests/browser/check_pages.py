"""Opens gibbon's pages in headless Chromium, with file and class names that look like markup."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image

CLASSES = ["<script>alert(1)<", '"><img src=x onerror=alert(2)>', "a & b"]
MODEL = "<b>model"

# The pages run no script and allow none, so this looks at one from outside, through a frame.
INSPECTOR = """<iframe src="{page}" width="{width}" height="800" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = encodeURIComponent(JSON.stringify({{
    text: page.body.innerText,
    first: page.querySelector('h1 + *').id,
    foreign: all('script, link, iframe, h1 b, [onerror], [src]:not([src^=data])').length,
    pictures: all('img').map(it => it.naturalWidth),
    charts: all('svg').length,
    shaded: all('.heat td').filter(it => it.style.background).length,
    tallest: Math.max(...all('th').map(it => it.offsetHeight)),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  }}))"></iframe>"""


def inspect(chromium: str, page: Path, width: int) -> dict[str, object]:
    inspector = page.with_name("inspector.html")
    inspector.write_text(INSPECTOR.format(page=page.name, width=width))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, f"--user-data-dir={page.parent / 'profile'}", inspector.as_uri()]
    dump = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found: dict[str, object] = json.loads(unquote(re.findall(r"<body>(.*)</body>", dump)[0]))
    assert not found["foreign"] and not found["overflows"], found
    # A name that wraps letter by letter makes its cell many lines high.
    assert isinstance(found["tallest"], int) and found["tallest"] < 60, found
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gibbon", type=Path)
    gibbon = parser.parse_args().gibbon.resolve()
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "this check needs chromium on the PATH"

    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        for number, label in enumerate(CLASSES):
            (folder / "data" / label).mkdir(parents=True)
            for image in range(10):
                pixels = random.integers(0, 100, (6, 6, 3), np.uint8)
                pixels[..., number] += 150
                Image.fromarray(pixels).save(folder / "data" / label / f"<i>{image}.png")

        def run(*words: str, data: tuple[str, ...] = ("--data", "data")) -> None:
            subprocess.run([gibbon, *words, *data], cwd=folder, capture_output=True, check=True)

        training = ["--arch", "mlp", "--method", "standard", "--learning-rate", "0.01"]
        run("train", *training, "--out", MODEL)
        run("train", "--from", MODEL, "--holdout", "2", "--out", "tuned", "--report", "training.html")
        run("eval", MODEL, "--epsilon", "0.5", "--attack", "fgsm,pgd", "--report", "audit.html")
        run("sweep", *training, "--beta", "0,0.5", "--seed", "0,1", "--eval-data", "data", "--out", "grid")

        for width in (1200, 380):
            audit = inspect(chromium, folder / "audit.html", width)
            assert audit["first"] == "verdict" and audit["charts"] == 1 and audit["shaded"], audit
            assert all(it in str(audit["text"]) for it in [*CLASSES, MODEL, "<i>0.png", "upper bound"]), audit
            assert isinstance(audit["pictures"], list) and len(audit["pictures"]) > 3 and all(audit["pictures"])
            curves = inspect(chromium, folder / "training.html", width)
            assert curves["charts"] == 2 and MODEL in str(curves["text"]) and "Before" in str(curves["text"]), curves
        sweep = inspect(chromium, folder / "grid" / "results.html", 1200)
        assert " ± " in str(sweep["text"]) and sweep["shaded"], sweep

        images = random.integers(0, 256, (1000, 6, 6), np.uint8)
        np.savez(folder / "wide.npz", images=images, labels=np.arange(1000))
        (folder / "names.txt").write_text("".join(f"a rather long name for class {it}\n" for it in range(1000)))
        wide = ("--data", "wide.npz", "--classes", "names.txt")
        run("train", *training, "--out", "wide", data=wide)
        run("eval", "wide", "--attack", "fgsm", "--report", "wide.html", data=wide)
        for width in (1200, 380):
            text = str(inspect(chromium, folder / "wide.html", width)["text"])
            assert "commonest confusions" in text and len(text) < 10_000, text
    print("The pages show their verdict, charts and pictures, and names stay text.")


if __name__ == "__main__":
    main()
