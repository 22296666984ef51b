"""Store a checkpoint's detector at half its size, as it ships.

python pretraining/pack.py RUN/checkpoints/best.pt ssd/pretrained/ssd.safetensors
"""

import argparse
from pathlib import Path

from ssd.checkpoint import load_detector, pack_detector

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    pack_detector(arguments.output, load_detector(arguments.checkpoint))
