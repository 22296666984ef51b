"""What the rest of the suite needs of a kind of model. The references use these defaults as they are."""

from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec
from msgspec.structs import asdict, replace

from ssd.config.files import flatten, merge, nest
from ssd.config.model import ModelSettings, NmsChoices
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.sizing import fit_input_size
from ssd.system.files import plain

# It takes the spec, its own `options` record (checked against the annotation) and a weights request.
Builder = Callable[[ModelSpec, Any, Pretrained | None], Detector]


class Architecture:
    fixed_options: tuple[str, ...] = ("backbone",)  # which fine-tuning cannot change

    def __init__(self, builder: Builder, train_instead: str | None = None) -> None:
        """`train_instead` names the experiment to use, for a model that is for inference only."""
        self.builder, self.train_instead = builder, train_instead

    def options(self, given: dict[str, Any]) -> Any:
        try:
            return msgspec.convert(given, get_type_hints(self.builder)["options"])
        except msgspec.ValidationError as error:
            raise SsdError(f"model.options: {error}") from error

    def fit(self, settings: ModelSettings, train: Split | None) -> ModelSettings:
        """Settle what `settings` leaves open, by the training data where there is any."""
        if settings.backbone:
            raise SsdError(f"model.backbone is for the everyday model; {settings.architecture} has its own")
        if settings.borrowed_from:
            raise SsdError(f"model.pretrained is true or false for {settings.architecture}, not {settings.pretrained}")
        return replace(settings, input_size=settings.input_size or fit_input_size(train, settings.input_scale))

    def from_scratch(self, settings: ModelSettings) -> ModelSettings:
        """`settings` for a start from random weights."""
        return settings

    def from_shipped(self, settings: ModelSettings, shipped: ModelSpec) -> ModelSettings | None:
        """`settings` for a start from this shipped detector, or None if it does not suit them."""
        return None

    def inherit(self, settings: ModelSettings, source: ModelSpec) -> ModelSettings:
        """The settings that fine-tune `source`: its own, but for those that the user gave."""
        inherited = plain(self.settings_of(source))
        given = {key: value for key, value in flatten(plain(settings)).items() if key in (settings.given or ())}
        if settings.architecture != source.architecture:  # the default model's options mean nothing to this one
            given = {key: value for key, value in given.items() if not key.startswith("options.")}
        chosen = merge(inherited, nest({key: value for key, value in given.items() if key.split(".")[0] in inherited}))
        for key in self.fixed_options:
            if chosen["options"].get(key) != inherited["options"].get(key):
                was = source.options.get(key)
                raise SsdError(f"weights has model.options.{key}={was}, which fine-tuning cannot change")
        size = chosen["input_size"] and tuple(chosen["input_size"])
        typed = {"nms": NmsChoices(**chosen["nms"]), "preprocess": tuple(chosen["preprocess"]), "input_size": size}
        return replace(settings, architecture=source.architecture, options=chosen["options"], **typed)

    def settings_of(self, source: ModelSpec) -> dict[str, Any]:
        """What a fine-tuned model keeps of `source`."""
        kept = {"options": source.options, "preprocess": source.preprocess, "input_size": source.input_size}
        return kept | {"nms": asdict(source.nms)}
