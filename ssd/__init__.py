"""Train, score, export and benchmark SSD detectors."""

import os

__version__ = "0.1.0"

# These libraries read the variables when they are imported, and report usage unless told not to.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
