"""Fitting an adapter to a file's inputs and outputs, and finding the adapter that fits."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ssd.config.adapter import Adapter, AdapterSettings, Head, Output
from ssd.config.commands import group_options
from ssd.config.files import flatten, merge, nest, select
from ssd.core.spec import ModelSpec, NmsSettings
from ssd.errors import SsdError
from ssd.runtimes.adapters import catalogue, metadata
from ssd.runtimes.adapters.reading import Reader, fits_columns
from ssd.runtimes.signature import SPEC_KEY, Foreign, IoOptions, ModelFile, Signature, read_signature
from ssd.runtimes.tensors import TensorSpec

log = logging.getLogger(__name__)

_MAX_CANDIDATES = 30_000  # into NMS, as in Ultralytics
_UNNAMED_LABELS = 1000  # numbered, for a file that names none
_MAX_OUTPUTS = 16  # every assignment of them to a head is tried


class SeveralAdapters(SsdError):
    """More than one adapter fits the file."""


def signature_of(file: ModelFile, given: AdapterSettings | None) -> Signature:
    """Of one of our exports, or of another tool's file. That is a bare network if no adapter fits."""
    if file.metadata.get(SPEC_KEY):
        if given:
            raise SsdError(f"{file.path} was written by `ssd export` and needs no adapter")
        return read_signature(file.path, file.metadata, file.inputs.values(), file.outputs.values())
    given = given or {}
    name = given.get("name") or ("own" if given.get("heads") else _only_fit(file, given))
    base = catalogue.shipped(name) if name in group_options("adapter") else {"name": name}
    if name != catalogue.BARE and not merge(base, given).get("heads"):
        raise SsdError(f"the adapter {name} has no `heads`, which say how to read the outputs; or give adapter=bare")
    catalogue.checked(merge(base, given))  # so that a mistake in it is not put down to the file
    try:
        adapter = _layered(file, base, given)
        signature = _fitted(file, adapter)
        _refuse_ignored(given, base, signature)
    except SsdError as error:
        raise SsdError(f"adapter={name} does not fit {file.path}: {error}") from error
    if adapter.default_classes and not adapter.classes:
        first = ", ".join(signature.spec.classes[:3])
        log.info("%s names no classes, so they are taken to be %s, ...; adapter.classes names others", file.path, first)
    return signature


def _layered(file: ModelFile, base: AdapterSettings, given: AdapterSettings) -> Adapter:
    """What the user changed wins over what the file states, and that over the adapter's own settings."""
    changed = {key: value for key, value in flatten(given).items() if flatten(base).get(key) != value}
    stated = metadata.stated(file, catalogue.checked(merge(base, given)))
    return catalogue.checked(merge(merge(base, stated), nest(changed)))


def _only_fit(file: ModelFile, changes: AdapterSettings) -> str:
    """The name of the one adapter that fits. If the user's changes are what spoil that, they get its error."""
    names = [name for name in group_options("adapter") if name != catalogue.BARE]
    fitting = [name for name in names if _is_likely(file, name, changes)]
    fitting = fitting or [name for name in names if changes and _is_likely(file, name, {})]
    if len(fitting) > 1:
        choices = " or ".join(f"adapter={name}" for name in fitting)
        raise SeveralAdapters(f"{file.path} is another tool's file, and its tensors do not tell whose: give {choices}")
    if not fitting:
        return catalogue.BARE
    log.info("Using adapter=%s, the only one that fits %s", fitting[0], file.path)
    return fitting[0]


def _is_likely(file: ModelFile, name: str, changes: AdapterSettings) -> bool:
    """Stricter than a fit. Almost any tensor could hold class scores, so their count must be confirmed by names."""
    base = catalogue.shipped(name)
    try:
        foreign = _fitted(file, _layered(file, base, changes)).foreign
    except SsdError:
        return False
    assert foreign is not None and foreign.reader is not None
    scores_by_class = any("class_scores" in output.columns for output in foreign.reader.head.outputs)
    same_size = catalogue.checked(base).input.size in (None, foreign.adapter.input.size)
    only_masks = all(len(other.shape) > 2 for other in foreign.other_inputs)  # ones would be wrong for an image's size
    return same_size and only_masks and (foreign.named or not scores_by_class)


def _refuse_ignored(given: AdapterSettings, base: AdapterSettings, signature: Signature) -> None:
    foreign = signature.foreign
    assert foreign is not None
    size = select(given, "input.size")
    if size and size != select(base, "input.size") and tuple(size) != foreign.adapter.input.size:
        raise SsdError(f"its input is fixed at {list(signature.spec.input_size)}, so adapter.input.size has no effect")
    changes_iou = given.get("iou") not in (None, catalogue.checked(base).iou)
    if changes_iou and foreign.reader and not foreign.reader.head.needs_nms:
        raise SsdError("it chooses its own detections, so adapter.iou has no effect")


def _fitted(file: ModelFile, adapter: Adapter) -> Signature:
    image = _image_input(file)
    height, width = image.length("H"), image.length("W")
    size = (height, width) if height and width else adapter.input.size
    if not size and adapter.input.resize != "stretch":
        raise SsdError("its input has no fixed size: give adapter.input.size=[HEIGHT,WIDTH]")
    given = adapter.classes or adapter.default_classes
    names = catalogue.class_names(given) if given else None
    adapter = replace(adapter, input=replace(adapter.input, size=size), classes=names)
    outputs = tuple(TensorSpec(name, *port) for name, port in file.outputs.items())
    reader, classes = _reader(adapter, outputs, names) if adapter.heads else (None, ())
    if reader and not _reads_batches(reader.head):
        if image.length("N") not in (None, 1):
            raise SsdError(f"it takes {image.length('N')} images at once, and its outputs do not tell them apart")
        image = image.with_length("N", 1)
    nms = NmsSettings(adapter.min_score, _MAX_CANDIDATES, "image", adapter.iou, adapter.max_detections, adapter.clip)
    spec = ModelSpec(file.path.stem, {}, size or (0, 0), (), classes, nms, trained=True)
    others = tuple(TensorSpec(name, *port) for name, port in file.inputs.items() if name != image.name)
    description = metadata.description(file) if reader else ""
    foreign = Foreign(adapter, reader, others, named=bool(names), description=description)
    return Signature(spec, IoOptions(int8=file.quantised), image, outputs, foreign)


def _image_input(file: ModelFile) -> TensorSpec:
    """The first input that can be an image. Its layout is told by where the three channels are."""
    for name, (element, shape) in file.inputs.items():
        if len(shape) in (3, 4) and (element.numpy == "uint8" or element.numpy.startswith("float")):
            channels_last = shape[-1] == 3 and shape[-3] != 3
            if channels_last or shape[-3] in (3, None):
                layout = "NHWC" if channels_last else "NCHW"
                return TensorSpec(name, element, shape, layout[-len(shape) :])
    inputs = "; ".join(str(TensorSpec(name, *port)) for name, port in file.inputs.items())
    raise SsdError(f"none of its inputs is an image of three channels ({inputs})")


def _reader(
    adapter: Adapter, outputs: Sequence[TensorSpec], names: Sequence[str | None] | None
) -> tuple[Reader, tuple[str, ...]]:
    """The reader of the head that fits, and the classes that its labels index."""
    head, positions = _best_head(adapter, outputs[:_MAX_OUTPUTS], (names and adapter.first_label + len(names)) or None)
    if not names:
        count = _label_count(head, [outputs[position] for position in positions]) or _UNNAMED_LABELS
        names = [str(label) for label in range(adapter.first_label, count)]
    classes = tuple(dict.fromkeys(name for name in names if name))
    index = {name: number for number, name in enumerate(classes)}
    class_of_label = [-1] * adapter.first_label + [index[name] if name else -1 for name in names]
    return Reader(head, positions, np.array(class_of_label, np.int64)), classes


def _best_head(adapter: Adapter, outputs: Sequence[TensorSpec], labels: int | None) -> tuple[Head, tuple[int, ...]]:
    """The first head that fits, unless a later one leans on fewer axes of unknown length."""
    fits, miscounted = [], None
    for head in adapter.heads:
        assignments = []
        described = [_by_name_if_present(output, outputs) for output in head.outputs]
        for positions in itertools.permutations(range(len(outputs)), len(head.outputs)):
            tensors = [outputs[position] for position in positions]
            if not all(map(_fits, described, tensors)):
                continue
            count = _label_count(head, tensors)
            if labels and count not in (None, labels):
                miscounted = f"it scores {count} classes, and there are {labels} names: adapter.classes gives them"
                continue
            unknown = sum(_width(output, tensor) is None for output, tensor in zip(head.outputs, tensors, strict=True))
            assignments.append((unknown, positions))
        assignments.sort()
        if len(assignments) > 1 and assignments[0][0] == assignments[1][0]:
            raise SsdError("its outputs can be read in more than one way: give each its `name` in the adapter")
        fits += [(unknown, head, positions) for unknown, positions in assignments[:1]]
    if not fits:
        raise SsdError(miscounted or f"its outputs are {'; '.join(map(str, outputs))}")
    _, head, positions = min(fits, key=lambda fit: fit[0])
    return head, positions


def _by_name_if_present(output: Output, tensors: Sequence[TensorSpec]) -> Output:
    """Exporters let their users choose the names."""
    return output if any(tensor.name == output.name for tensor in tensors) else replace(output, name=None)


def _fits(output: Output, tensor: TensorSpec) -> bool:
    if len(tensor.shape) != len(output.layout) or output.name not in (None, tensor.name):
        return False
    if any(axis == "1" and length not in (None, 1) for axis, length in zip(output.layout, tensor.shape, strict=True)):
        return False
    if output.name is None and (tensor.dtype.kind != "f") != (output.columns == ("label",)):
        return False
    width = _width(output, tensor)
    return width is None or fits_columns(output, width)


def _width(output: Output, tensor: TensorSpec) -> int | None:
    """How many columns the tensor has, if the file says."""
    return tensor.shape[output.layout.index("C")] if "C" in output.layout else 1


def _label_count(head: Head, tensors: Sequence[TensorSpec]) -> int | None:
    for output, tensor in zip(head.outputs, tensors, strict=True):
        width = _width(output, tensor)
        if width and "class_scores" in output.columns:
            return width - len(output.columns) + 1 - bool(head.no_object)
    return None


def _reads_batches(head: Head) -> bool:
    return all("N" in output.layout or "image" in output.columns for output in head.outputs)
