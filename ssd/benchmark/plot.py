"""Accuracy against latency."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from ssd.benchmark.results import Row

_MARKERS = "osD^vP"


def accuracy_latency_png(rows: Sequence[Row]) -> bytes | None:
    """None unless some row has both AP and a SingleStream latency."""
    points = [(row.p90_ms, row.AP, row) for row in rows if row.AP is not None and row.p90_ms is not None]
    if not points:
        return None
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for number, (latency, ap, row) in enumerate(points):
        label = f"{row.model}, {row.runtime} {row.device}, {row.precision}"
        axes.scatter(latency, ap, s=60, marker=_MARKERS[number % len(_MARKERS)], label=label)
    axes.set(xlabel="SingleStream p90 latency (ms)", ylabel="COCO AP", xlim=0)
    axes.margins(y=0.2)
    axes.grid(alpha=0.3)
    for text in figure.legend(loc="outside right upper", fontsize="small").get_texts():
        text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
