import numpy as np
import onnx
import openvino as ov
import pytest
import torch

from ssd.errors import SsdError
from ssd.runtimes.tensors import ELEMENT_TYPES, TensorSpec, element_type

UINT8 = element_type("numpy", "uint8")
IMAGE = TensorSpec("image", UINT8, (None, 20, 30, 3), "NHWC")


@pytest.mark.parametrize("element", ELEMENT_TYPES, ids=lambda element: element.numpy)
def test_each_library_gives_the_tables_name(element):
    array = np.zeros(1, element.numpy)
    onnx_name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    assert element_type("torch", str(torch.from_numpy(array).dtype)) == element
    assert element_type("openvino", ov.Tensor(array).element_type.get_type_name()) == element
    assert element_type("onnx", f"tensor({onnx_name})") == element


def test_an_unknown_type_is_named():
    with pytest.raises(SsdError, match="u4"):
        element_type("openvino", "u4")


def test_sizes_and_printout():
    fixed = TensorSpec("scores", element_type("numpy", "float32"), (20, 100), "ND")
    assert (fixed.element_count, fixed.byte_size) == (2000, 8000)
    assert str(fixed) == "scores: float32 [20, 100] ND, 2,000 elements, 8,000 bytes"
    assert (IMAGE.element_count, IMAGE.byte_size, str(IMAGE)) == (None, None, "image: uint8 [?, 20, 30, 3] NHWC")


def test_an_array_that_fits_is_not_copied():
    batch = np.zeros((5, 20, 30, 3), np.uint8)
    assert IMAGE.check(batch) is batch
    assert IMAGE.check(batch[..., ::-1]).flags.c_contiguous


@pytest.mark.parametrize(
    ("shape", "dtype", "fault"),
    [
        ((1, 20, 30, 3), "float32", "type"),
        ((20, 30, 3), "uint8", "rank"),
        ((1, 20, 31, 3), "uint8", "size"),
        ((0, 20, 30, 3), "uint8", "size"),
        ((1, 3, 20, 30), "uint8", "layout"),
    ],
)
def test_a_misfit_gives_expected_and_actual(shape, dtype, fault):
    with pytest.raises(SsdError) as error:
        IMAGE.check(np.zeros(shape, dtype))
    expected = f"image has the wrong {fault}: expected uint8 [?, 20, 30, 3] NHWC, got {dtype} {list(shape)}"
    assert str(error.value) == expected
