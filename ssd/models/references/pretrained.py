"""Weights by name for torchvision's modules: through its own download code, or from timm."""

import contextlib
import io

import timm.models
from torch import Tensor, nn
from torchvision.models import get_weight

from ssd.errors import SsdError
from ssd.models.backbones import Pretrained, timm_model


def is_torchvision_name(name: str) -> bool:
    """Such as `VGG16_Weights.IMAGENET1K_FEATURES`."""
    return name.partition(".")[0].endswith("_Weights")


def download(name: str, setting: str) -> dict[str, Tensor]:
    """A file in torch's hub cache loads with no connection. `setting` is where a user can name a local copy."""
    try:
        weights = get_weight(name)
    except (KeyError, ValueError) as error:
        raise SsdError(f"torchvision has no weights named {name}") from error
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # torch prints the address
            return dict(weights.get_state_dict(progress=False, check_hash=True, weights_only=True))
    except Exception as error:  # urllib's, the hash check's or the unpickler's
        raise SsdError(
            f"cannot fetch {name} ({_first_line(error)}). Download {weights.url} and pass {setting}=FILE"
        ) from error


def load_features(features: nn.Module, name: str, pretrained: Pretrained) -> None:
    """Fill the `features` of one of torchvision's classifiers."""
    try:
        features.load_state_dict(_feature_tensors(features, name, pretrained))
    except SsdError:
        raise
    except Exception as error:  # a file can fail in safetensors, in torch or by its shapes
        raise SsdError(f"{pretrained.file or name} does not fit this backbone: {_first_line(error)}") from error


def _feature_tensors(features: nn.Module, name: str, pretrained: Pretrained) -> dict[str, Tensor]:
    if not is_torchvision_name(name):
        # timm has the same layers in the same order, under other names and followed by the classifier's.
        return dict(zip(features.state_dict(), timm_model(name, pretrained).state_dict().values(), strict=False))
    if pretrained.file:
        tensors = timm.models.load_state_dict(str(pretrained.file), weights_only=True)
    else:
        tensors = download(name, "model.backbone_file")
    return {key.removeprefix("features."): each for key, each in tensors.items() if key.startswith("features.")}


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
