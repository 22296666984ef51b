"""Small files with the signatures of other tools' detectors."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_fixed(path, outputs, shape=(1, 3, 64, 96), metadata=None):
    """A model that always gives `outputs`, and as its last output, `seen`, the input that it got."""
    nodes = [helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x)) for name, x in outputs.items()]
    nodes.append(helper.make_node("Neg", ["images"], ["negated"]))
    nodes.append(helper.make_node("Reshape", ["negated", "seen_shape"], ["seen"]))
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in outputs.items()
    ]
    described.append(helper.make_tensor_value_info("seen", onnx.TensorProto.FLOAT, [1, 1, 1, 1, None]))
    image = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, shape)
    flat = numpy_helper.from_array(np.array([1, 1, 1, 1, -1]), "seen_shape")
    graph = helper.make_graph(nodes, "fixed", [image], described, [flat])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def raw_yolo_rows(seed, classes=3, count=400):
    """1 x (4 + classes) x count: centres, sizes and scores of boxes that overlap much."""
    rng = np.random.default_rng(seed)
    columns = rng.uniform(10, 60, (2, count)), rng.uniform(15, 40, (2, count)), rng.random((classes, count)) ** 4
    return np.concatenate(columns)[None].astype(np.float32)


def write_yolo(path, rows, names=("cat", "dog", "bird"), **metadata):
    stated = {"names": str(dict(enumerate(names))), "imgsz": "[64, 96]", "task": "detect"}
    return write_fixed(path, {"output0": rows}, metadata=stated | metadata)
