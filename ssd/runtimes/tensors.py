"""`TensorSpec`: how every runtime describes and checks its inputs and outputs. NumPy only."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ssd.errors import SsdError


class ElementType(NamedTuple):
    """One element type, as each library names it."""

    numpy: str
    torch: str
    openvino: str
    onnx: str


ELEMENT_TYPES = (
    ElementType("bool", "torch.bool", "boolean", "tensor(bool)"),
    ElementType("uint8", "torch.uint8", "u8", "tensor(uint8)"),
    ElementType("int8", "torch.int8", "i8", "tensor(int8)"),
    ElementType("int16", "torch.int16", "i16", "tensor(int16)"),
    ElementType("int32", "torch.int32", "i32", "tensor(int32)"),
    ElementType("int64", "torch.int64", "i64", "tensor(int64)"),
    ElementType("float16", "torch.float16", "f16", "tensor(float16)"),
    ElementType("float32", "torch.float32", "f32", "tensor(float)"),
    ElementType("float64", "torch.float64", "f64", "tensor(double)"),
)


def element_type(library: str, name: str) -> ElementType:
    """The type that `library`, a field of `ElementType`, calls `name`."""
    for candidate in ELEMENT_TYPES:
        if getattr(candidate, library) == name:
            return candidate
    raise SsdError(f"the {library} type {name} cannot be a model's input or output")


@dataclass(frozen=True)
class TensorSpec:
    name: str
    element: ElementType
    shape: tuple[int | None, ...]  # None where any length goes
    # A letter for each axis, where known: N images, H rows, W columns, C channels, D detections, A anchors.
    layout: str = ""

    def __post_init__(self) -> None:
        if self.layout and len(self.layout) != len(self.shape):
            raise SsdError(f"{self.name}: expected layout {self.layout}, got rank {len(self.shape)}")

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.element.numpy)

    @property
    def element_count(self) -> int | None:
        """None unless the shape is fixed."""
        fixed = [length for length in self.shape if length is not None]
        return math.prod(fixed) if len(fixed) == len(self.shape) else None

    @property
    def byte_size(self) -> int | None:
        return None if self.element_count is None else self.element_count * self.dtype.itemsize

    def length(self, axis: str) -> int | None:
        """An axis that the tensor lacks has length 1."""
        return self.shape[self.layout.index(axis)] if axis in self.layout else 1

    def with_length(self, axis: str, length: int) -> "TensorSpec":
        shape = tuple(length if own == axis else old for own, old in zip(self.layout, self.shape, strict=True))
        return replace(self, shape=shape)

    def check(self, array: np.ndarray) -> np.ndarray:
        """`array` itself if it fits, copied only where it is not contiguous. Nothing is cast."""
        if not isinstance(array, np.ndarray):
            raise SsdError(f"{self.name}: expected a NumPy array of {self._form()}, got {type(array).__name__}")
        if fault := self._fault(array):
            actual = f"{array.dtype} {list(array.shape)}"
            raise SsdError(f"{self.name} has the wrong {fault}: expected {self._form()}, got {actual}")
        return np.ascontiguousarray(array)

    def __str__(self) -> str:
        size = "" if self.byte_size is None else f", {self.element_count:,} elements, {self.byte_size:,} bytes"
        return f"{self.name}: {self._form()}{size}"

    def _form(self) -> str:
        lengths = ", ".join("?" if length is None else str(length) for length in self.shape)
        return f"{self.dtype} [{lengths}] {self.layout}".rstrip()

    def _fault(self, array: np.ndarray) -> str | None:
        if array.dtype != self.dtype:
            return "type"
        if array.ndim != len(self.shape):
            return "rank"
        if self._fits(array.shape):
            return None
        moved = (np.moveaxis(array, *axes).shape for axes in ((1, -1), (-1, 1)))
        return "layout" if array.ndim > 2 and any(map(self._fits, moved)) else "size"

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return all(got > 0 and want in (None, got) for want, got in zip(self.shape, shape, strict=True))
