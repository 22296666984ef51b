import logging
from typing import Any

import yaml

from ssd.config.inspect import InspectConfig
from ssd.core.spec import FINGERPRINT_BYTES
from ssd.runtimes import open_runtime
from ssd.system.files import plain

log = logging.getLogger(__name__)


def run(config: InspectConfig) -> dict[str, Any]:
    assert config.weights is not None
    runtime = open_runtime(config.weights, device="cpu", precision="auto")
    description = {"runtime": runtime.name, **plain(runtime.io), **plain(runtime.spec)}
    if data := runtime.spec.data:  # counts, in place of the fingerprints
        description["data"] |= {
            key: len(getattr(data, key)) // FINGERPRINT_BYTES for key in ("trained_on", "validated_on")
        }
    settings = yaml.safe_dump(description, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    tensors = ["input", f"  {runtime.input}", "outputs", *(f"  {output}" for output in runtime.outputs)]
    log.info("%s\n\n%s", "\n".join(tensors), settings.rstrip())
    return description | {"input": runtime.input, "outputs": runtime.outputs}
