"""Accuracy against latency."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from ssd.benchmark.results import Row
from ssd.benchmark.tables import size_text

_MARKERS = "osD^vP"
_LOG_SPAN = 20  # on a linear axis, a model this much slower would push the rest together


def accuracy_latency_png(rows: Sequence[Row]) -> bytes | None:
    """None unless some row has both AP and a SingleStream latency."""
    points = [(row.p90_ms, row.AP, row) for row in rows if row.AP is not None and row.p90_ms is not None]
    if not points:
        return None
    figure = Figure(figsize=(8, 5 + len(points) / 5), layout="constrained")
    axes = figure.subplots()
    for number, (latency, ap, row) in enumerate(points):
        model = f"{row.model} ({size_text(row)}, {row.size_bytes / 1e6:.1f} MB)"
        label = f"{model}, {row.runtime} {row.device}, {row.precision}"
        axes.scatter(latency, ap, s=60, marker=_MARKERS[number % len(_MARKERS)], label=label)
    axes.set(xlabel="SingleStream p90 latency (ms)", ylabel="COCO AP")
    latencies = [latency for latency, _, _ in points]
    if max(latencies) > _LOG_SPAN * min(latencies):
        axes.set_xscale("log")
    else:
        axes.set_xlim(0)
    axes.margins(y=0.2)
    axes.grid(alpha=0.3)
    for text in figure.legend(loc="outside lower center", fontsize="small").get_texts():
        text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
