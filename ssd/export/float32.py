"""Marking an OpenVINO node to stay float32 where the device runs bf16 or f16."""

import openvino as ov

from ssd.export.program import silenced


def keep_in_float32(node: ov.Node) -> None:
    with silenced():  # this name is deprecated, but Python has no other; the file gets the current one
        node.get_rt_info()["precise_0"] = ""
