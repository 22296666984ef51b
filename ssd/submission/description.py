"""What a submission says about its system and its model."""

import re
import shutil
from pathlib import Path
from typing import Any

import psutil

from ssd.benchmark import provenance
from ssd.benchmark.results import Row
from ssd.config.submit import SubmitConfig
from ssd.errors import SsdError
from ssd.runtimes.base import Runtime
from ssd.submission.checkout import Rules

NOT_STATED = "not stated"

_SET_BY_OTHER_SETTINGS = ("division", "submitter", "system_name")


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.") or "model"


def system_name(config: SubmitConfig, runtime: Runtime) -> str:
    return config.system_name or as_name(f"{runtime.device_name or provenance.machine()['cpu']} {runtime.name}")


def check_system_fields(config: SubmitConfig, rules: Rules) -> None:
    allowed = [name for name in rules.system_fields if name not in _SET_BY_OTHER_SETTINGS]
    if unknown := [name for name in config.system if name not in allowed]:
        raise SsdError(f"system.{unknown[0]} is no field of the description: choose from {', '.join(allowed)}")


def system(config: SubmitConfig, rules: Rules, division: str, name: str, row: Row) -> dict[str, Any]:
    """Every field that the checker asks for. What is neither detected nor given says so."""
    machine, versions = provenance.machine(), provenance.versions()
    fields = dict.fromkeys(rules.system_fields, NOT_STATED) | {"hw_notes": "", "sw_notes": "", "system_type_detail": ""}
    if row.device_name is None:
        fields |= {field: "N/A" for field in fields if field.startswith("accelerator_")}
    cpu_info = Path("/proc/cpuinfo")
    sockets = set(re.findall(r"physical id\s*: (\d+)", cpu_info.read_text("utf-8"))) if cpu_info.exists() else set()
    detected = {
        "division": division,
        "submitter": config.submitter,
        "system_name": name,
        "status": "available",
        "system_type": "edge",
        "number_of_nodes": "1",
        "host_processor_model_name": machine["cpu"],
        "host_processors_per_node": str(len(sockets)) if sockets else NOT_STATED,
        "host_processor_core_count": str((psutil.cpu_count(logical=False) or 0) // max(len(sockets), 1) or NOT_STATED),
        "host_memory_capacity": f"{machine['memory_gb']} GB",
        "host_storage_capacity": f"{shutil.disk_usage(config.weights or '.').total / 1e9:.0f} GB",
        "accelerators_per_node": "1" if row.device_name else "0",
        "accelerator_model_name": row.device_name or "N/A",
        "framework": f"{row.runtime} {versions.get(row.runtime, '')}".strip(),
        "operating_system": machine["system"],
        "other_software_stack": ", ".join(f"{package} {version}" for package, version in versions.items()),
        "sw_notes": f"The process could use {machine['cores']} of the logical cores.",
    }
    return fields | detected | {field: str(value) for field, value in config.system.items()}


def measurements(runtime: Runtime, row: Row, official_model: bool) -> dict[str, str]:
    return {
        "input_data_types": runtime.input.element.numpy,
        "weight_data_types": row.precision,
        "retraining": "No" if official_model else "Yes: these are not the reference weights",
        "starting_weights_filename": f"{Path(row.file).name} (SHA-256 {row.sha256})",
        "weight_transformations": "quantisation to INT8" if runtime.io.int8 else f"conversion for {row.runtime}",
    }


def readme(row: Row, images: int, official_data: bool) -> str:
    data = "the benchmark's data set" if official_data else "which are not the benchmark's data set"
    return (
        f"`{Path(row.file).name}` on {row.runtime} ({row.device}, {row.precision}), measured by ssd-suite's "
        f"`scripts/submit.py` on {images:,} images, {data}.\n\n"
        "Decoding and resizing the images are not timed. The network, box decoding and NMS are.\n"
    )
