"""A backbone's weights out of another detector's, which has been trained on boxes as well as on ImageNet."""

from collections.abc import Mapping

import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from ssd.errors import SsdError, first_line


def download_detector(name: str) -> dict[str, Tensor]:
    """Fetch a detector's tensors, by its name on the Hugging Face hub or that of torchvision's weights."""
    if "/" not in name and "_Weights." not in name:
        raise SsdError(
            f"model.pretrained={name} is none of true, false, imagenet, a detector on the Hugging Face hub such as "
            "facebook/detr-resnet-50, or torchvision's weights such as RetinaNet_ResNet50_FPN_Weights.COCO_V1"
        )
    try:
        if "/" in name:
            return load_file(hf_hub_download(name, "model.safetensors"))
        return dict(torchvision.models.get_weight(name).get_state_dict(check_hash=True, weights_only=True))
    except Exception as error:  # the hub's client, safetensors and torch each raise their own
        reason = first_line(error)
        raise SsdError(
            f"cannot fetch the detector {name} ({reason}). Download its weights and pass model.backbone_file=FILE"
        ) from error


def backbone_within(detector: Mapping[str, Tensor], backbone: nn.Module) -> dict[str, Tensor] | None:
    """Find the tensors of `backbone` under one prefix, such as `backbone.body.`. None if they are not all there.

    Later stages may be left over. A stage with blocks left over is that of a deeper network, and does not fit.
    """
    wanted = _shapes(backbone.state_dict())
    first, stages = next(iter(wanted)), {key.partition(".")[0] for key in wanted}
    for prefix in (key.removesuffix(first) for key in detector if key.endswith(f".{first}")):
        below = {key.removeprefix(prefix): tensor for key, tensor in detector.items() if key.startswith(prefix)}
        found = {key: tensor for key, tensor in below.items() if key.partition(".")[0] in stages}
        if _shapes(found) == wanted:
            return found
    return None


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    """Without BatchNorm's counts of batches, which a frozen one lacks."""
    return {key: tuple(tensor.shape) for key, tensor in tensors.items() if not key.endswith("num_batches_tracked")}
