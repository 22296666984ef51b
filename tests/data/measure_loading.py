"""CPU time and peak memory of loading a generated COCO file, ours against pycocotools, each in a new process.

python tests/data/measure_loading.py FOLDER [SCALE ...]   # scale 1, the default, is COCO's train2017
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

IMAGES, BOXES = 118_000, 860_000
LOADERS = {
    "ssd-suite": "from ssd.data.coco import read_coco as load",
    "pycocotools": "from pycocotools.coco import COCO as load",
}
MEASURE = """
import pathlib, resource, sys, time
start = time.process_time()
loaded = load(pathlib.Path(sys.argv[1]))
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def generate(path, images, boxes):
    """With a polygon of 8 to 44 points per box, which gives about the real file's size."""
    rng = np.random.default_rng(0)
    polygons = [str(rng.uniform(0, 480, 2 * rng.integers(8, 45)).round(2).tolist()) for _ in range(1000)]
    shapes = [str(rng.uniform(1, 240, 4).round(2).tolist()) for _ in range(1000)]
    image = '{{"id": {0}, "file_name": "{0:012}.jpg", "width": 640, "height": 480, "license": 1}}'
    with path.open("w") as file:
        file.write(f'{{"images": [{",".join(map(image.format, rng.permutation(images)))}], "annotations": [')
        for number, owner in enumerate(rng.integers(images, size=boxes)):
            file.write(
                f'{"," if number else ""}{{"segmentation": [{polygons[number % 1000]}], "area": 702.1057, '
                f'"iscrowd": 0, "image_id": {owner}, "bbox": {shapes[number % 1000]}, '
                f'"category_id": {number % 80}, "id": {number + 1}}}'
            )
        file.write(f'], "categories": {json.dumps([{"id": key, "name": f"c{key}"} for key in range(80)])}}}')


def main(folder, *scales):
    path = Path(folder, "generated.json")
    for scale in map(float, scales or [1]):
        generate(path, round(IMAGES * scale), round(BOXES * scale))
        for name, loader in LOADERS.items():
            if name == "ssd-suite" or scale <= 1:  # beyond that, pycocotools outgrows a small machine
                output = subprocess.check_output([sys.executable, "-c", loader + MEASURE, path], text=True)
                seconds, peak_mb = map(float, output.split()[-2:])
                file_mb = path.stat().st_size / 2**20
                print(f"scale {scale:g} ({file_mb:.0f} MB): {name} {seconds:.2f} s, peak {peak_mb:.0f} MB")
        path.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
