import logging
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from ssd.config.adapter import AdapterSettings
from ssd.config.inspect import InspectConfig
from ssd.core.spec import FINGERPRINT_BYTES
from ssd.runtimes import open_runtime
from ssd.runtimes.adapters.catalogue import BARE
from ssd.runtimes.adapters.fitting import SeveralAdapters
from ssd.runtimes.base import Runtime
from ssd.system.files import plain

log = logging.getLogger(__name__)


def run(config: InspectConfig) -> dict[str, Any]:
    assert config.weights is not None
    runtime, remark = _open(config.weights, config.adapter)
    description = {"runtime": runtime.name, **plain(runtime.io), **plain(runtime.spec)}
    if foreign := runtime.foreign:
        description = {"runtime": runtime.name, "int8": runtime.io.int8, "adapter": plain(foreign.adapter)}
        description["adapter"].pop("classes", None)
        description["adapter"]["heads"] = plain([foreign.reader.head] if foreign.reader else [])
        description["classes"] = list(runtime.spec.classes) if foreign.named else "not named"
    if data := runtime.spec.data:  # counts, in place of the fingerprints
        description["data"] |= {
            key: len(getattr(data, key)) // FINGERPRINT_BYTES for key in ("trained_on", "validated_on")
        }
    settings = yaml.safe_dump(description, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    inputs = [runtime.input, *(runtime.foreign.other_inputs if runtime.foreign else ())]
    tensors = ["input", *(f"  {each}" for each in inputs), "outputs", *(f"  {output}" for output in runtime.outputs)]
    log.info("%s\n\n%s", "\n".join(tensors), remark or settings.rstrip())
    return description | {"input": runtime.input, "outputs": runtime.outputs}


def _open(path: Path, adapter: AdapterSettings | None) -> tuple[Runtime, str | None]:
    """With the reason, if no one adapter fits. The tensors of any file can be shown."""
    opened = partial(open_runtime, path, device="cpu", precision="auto", allow_bare=True)
    try:
        runtime = opened(adapter=adapter)
    except SeveralAdapters as several:
        return opened(adapter=BARE), str(several)
    if runtime.foreign and not runtime.foreign.reader:
        return runtime, "No adapter reads these outputs: write one, or time the file as a bare network."
    return runtime, None
