"""Kills gibbon 50 times at random moments, across training, sweeps and downloads; then exhausts its
memory, and fills its disk.

Downloads come from a server of this script's own, on the loopback address. `scripts/check-faults`
runs it with a small disk to fill.
"""

import argparse
import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
TRAIN = "train --data sample --arch mlp --method fast --beta 0.1 --schedule cosine --dropout 0.2 --epochs 12"
SWEEP = "sweep --data sample --arch mlp --alpha 0,0.4 --seed 0:5 --epochs 2 --attack fgsm --memory 16 --keep-models"


def serve(folder: Path) -> str:
    """Serves MNIST's files, each over about half a second."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = (folder / Path(self.path).name).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            for part in range(10):
                time.sleep(0.05)
                try:
                    self.wfile.write(body[part * len(body) // 10 : (part + 1) * len(body) // 10])
                except OSError:
                    return

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Bench:
    def __init__(self, gibbon: Path, folder: Path, mirror: str) -> None:
        self.gibbon, self.folder, self.random = gibbon, folder, random.Random(0)
        self.environment = os.environ | {"GIBBON_CACHE": str(folder / "cache"), "GIBBON_MNIST_MIRRORS": mirror}
        self.environment["NO_PROXY"] = "127.0.0.1"

    def start(self, words: str) -> subprocess.Popen[str]:
        command, pipe = [str(self.gibbon), *words.split()], subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def run(self, words: str, status: int = 0, message: str = "") -> float:
        start, child = time.perf_counter(), self.start(words)
        errors = child.communicate()[1]
        assert child.returncode == status and message in errors, f"{words}: {errors}"
        return time.perf_counter() - start

    def harass(self, words: str, kills: int, longest: float, check_and_reset: Callable[[], None]) -> None:
        """Stops and restarts a command until `kills` have landed, and checks each run that ends."""
        landed, finished = 0, 0
        while landed < kills:
            child = self.start(words)
            try:
                errors = child.communicate(timeout=self.random.uniform(0, longest))[1]
                assert child.returncode == 0, errors
            except subprocess.TimeoutExpired:
                child.send_signal(self.random.choice(SIGNALS))
                errors = child.communicate()[1]
                assert child.returncode <= 0 or "--resume" in errors, errors
            if child.returncode == 0:
                check_and_reset()
            landed, finished = landed + (child.returncode != 0), finished + (child.returncode == 0)
        self.run(words)
        check_and_reset()
        print(f"{words.split()[0]}: {kills} kills over {finished + 1} run(s), each of which ended as an unbroken one")

    def same(self, one: str, other: str) -> None:
        assert (self.folder / one).read_bytes() == (self.folder / other).read_bytes(), one


def kill_at_random(bench: Bench, mnist: Path) -> None:
    def check_training() -> None:
        bench.same("model", "unbroken")
        (bench.folder / "model").unlink()

    def check_sweep() -> None:
        models = [f"cells/{it.name}" for it in (bench.folder / "whole/cells").glob("*.safetensors")]
        assert len(models) == 12
        for name in ["results.csv", *models]:
            bench.same(f"grid/{name}", f"whole/{name}")
        shutil.rmtree(bench.folder / "grid")

    def check_download() -> None:
        for name in ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"):
            copies = [gzip.decompress((it / name).read_bytes()) for it in (mnist, bench.folder / "cache/mnist")]
            assert copies[0] == copies[1]
        shutil.rmtree(bench.folder / "cache/mnist")

    seconds = bench.run(f"{TRAIN} --out unbroken")
    bench.harass(f"{TRAIN} --out model --resume --checkpoint-seconds 0", 24, seconds / 3, check_training)
    seconds = bench.run(f"{SWEEP} --out whole")
    bench.harass(f"{SWEEP} --out grid", 14, seconds / 2, check_sweep)
    bench.harass("predict unbroken --data mnist --limit 1", 12, 1.5, check_download)


def fill_the_disk(bench: Bench, disk: Path) -> None:
    shutil.copy(bench.folder / "unbroken", disk / "model")
    child = bench.start(f"{TRAIN} --out {disk}/model --checkpoint-seconds 0")
    while not (disk / "model.checkpoint").exists():
        time.sleep(0.01)
    child.terminate()
    child.communicate()
    checkpoint = (disk / "model.checkpoint").read_bytes()
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))

    full = (1, "No space left")
    bench.run(f"{TRAIN} --out {disk}/model --resume --checkpoint-seconds 0", *full)
    bench.run(f"{SWEEP} --out {disk}/grid", *full)
    bench.run(f"attack unbroken --data sample --attack fgsm --out {disk}/images.npz", *full)
    bench.environment["GIBBON_CACHE"] = str(disk / "cache")
    bench.run("predict unbroken --data mnist --limit 1", *full)
    bench.same(f"{disk}/model", "unbroken")
    assert (disk / "model.checkpoint").read_bytes() == checkpoint
    assert sorted(it.name for it in disk.rglob("*") if it.is_file()) == ["filler", "model", "model.checkpoint"]

    (disk / "filler").unlink()
    (disk / "model").unlink()
    bench.run(f"{TRAIN} --out {disk}/model --resume")
    bench.same(f"{disk}/model", "unbroken")
    print("a full disk: four commands failed clearly and lost nothing, and training then resumed")


def exhaust_the_memory(bench: Bench) -> None:
    """A software adapter's memory is the process's, so a cap on that stands in for a full GPU."""
    layers = "{ type = 'conv', channels = 64, kernel = 1 }, " * 60
    (bench.folder / "deep.toml").write_text(f"layers = [{layers} {{ type = 'dense' }}]")
    shutil.copy(bench.folder / "unbroken", bench.folder / "model")
    child = bench.start("train --data sample --arch deep.toml --batch-size 5000 --out model")
    resource.prlimit(child.pid, resource.RLIMIT_AS, (6 << 30, 6 << 30))
    errors = child.communicate()[1]
    assert child.returncode == 1 and "out of memory" in errors, errors
    bench.same("model", "unbroken")
    print(f"no memory left: {errors.strip()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gibbon", type=Path)
    parser.add_argument("mnist", type=Path, help="a folder with MNIST's gzipped files")
    parser.add_argument("disk", type=Path, help="an empty file system of a few megabytes, which will be filled")
    options = parser.parse_args()
    assert shutil.disk_usage(options.disk).total < 64 << 20, "that disk is too large to be meant for filling"
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.gibbon.resolve(), Path(folder), serve(options.mnist))
        kill_at_random(bench, options.mnist)
        exhaust_the_memory(bench)
        fill_the_disk(bench, options.disk)


if __name__ == "__main__":
    main()
