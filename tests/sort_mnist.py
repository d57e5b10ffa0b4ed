"""Saves MNIST's test set sorted by label, as data often comes. Usage: sort_mnist.py MNIST_FOLDER OUT.npz"""

import gzip
import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
images = np.frombuffer(gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
labels = np.frombuffer(gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
order = np.argsort(labels, kind="stable")
np.savez(sys.argv[2], images=images.reshape(-1, 28, 28)[order], labels=labels[order])
