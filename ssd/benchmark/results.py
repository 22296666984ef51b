"""The contents of `benchmark.json`."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ssd.config.benchmark import Scenario, Scope, Seeds
from ssd.core.spec import NmsSettings
from ssd.errors import SsdError
from ssd.runtimes.layers import Layer
from ssd.system.files import read_result

FILE_NAME = "benchmark.json"


class Attempt(Struct):
    rate: float | None  # the images/s that LoadGen was given, in Server and Offline
    valid: bool


class Performance(Struct, kw_only=True):
    valid: bool  # LoadGen's verdict
    reason: str | None
    metric: str  # the scenario's own, by the rules
    value: float | None  # for the streams it is LoadGen's early-stopping estimate, at or above the percentile
    p50_ms: float | None
    p90_ms: float | None
    p99_ms: float | None
    latency_bound_ms: float | None = None
    samples: int
    noise: float | None  # a relative standard deviation
    threads: int | None
    streams: int
    batch_size: int
    peak_memory_mb: float  # resident, for the whole process
    joules_per_image: dict[str, float] = {}  # by source, where RAPL or NVML can be read
    attempts: list[Attempt]  # every LoadGen run that was made, in order


class Row(Struct, kw_only=True):
    """One file on one runtime."""

    model: str
    structure: str | None = None  # what tells it from other models of that name, such as its width
    adapter: str | None = None  # for another tool's file; `bare` times the network and reads no output
    file: str
    sha256: str
    size_bytes: int
    trained: bool
    input_size: tuple[int, int]
    classes: int
    nms: NmsSettings | None  # unknown where it is inside another tool's file
    runtime: str
    device: str
    device_name: str | None  # an accelerator's make and model
    precision: str  # the one really used
    requested_threads: int | None = None  # the settings; each scenario has the counts that it really used
    requested_streams: int | None = None
    load_seconds: float  # reading the file and compiling it, with the back end already imported
    first_call_ms: float
    stages_ms: dict[str, float]
    device_memory_mb: float | None = None  # the peak, where the runtime can tell
    AP: float | None = None
    AP50: float | None = None
    p50_ms: float | None = None  # these three are SingleStream's
    p90_ms: float | None = None
    p99_ms: float | None = None
    images_per_s: float | None = None  # Offline's
    scenarios: dict[Scenario, Performance] = {}
    accuracy: dict[Scenario, dict[str, float | None]] = {}  # COCO's 12 numbers, from each accuracy log
    layers: list[Layer] = []


class Data(Struct):
    split: str
    images: int
    sha256: str  # of the annotations as read, wherever the folder is
    synthetic: bool


class Results(Struct):
    profile: str
    scope: Scope
    notes: list[str]
    machine: dict[str, str | int | float]
    versions: dict[str, str]
    data: Data
    rows: Annotated[list[Row], Meta(min_length=1)]
    seeds: Seeds = Seeds(0, 0, 0)
    user_conf: dict[Scenario, dict[str, float]] = {}  # the fields of LoadGen's settings that it set
    audit_config: str | None = None  # the text of the audit.config that LoadGen followed


def read_results(path: Path) -> Results:
    try:
        return msgspec.convert(read_result(path), Results)
    except msgspec.ValidationError as error:
        raise SsdError(f"{path} is not a benchmark result: {error}") from error
