"""How soon and how well the everyday recipe learns, against torchvision's SSDLite.

Both clocks start when the data is first touched, and include evaluation.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers.frame import Contest, Context, run_ssd
from benchmarks.peers.stock_training import fit_ssdlite
from ssd.system.files import read_history
from ssd.training.callbacks import Evaluation

_TARGET_AP = 0.45
_EQUAL_MINUTES = 10
_OURS, _STOCK = "ours, +experiment=ssd", "stock SSDLite"


def recipe(context: Context) -> Iterator[Contest]:
    """The stock model's first seed runs to its end, and serves both contests."""
    torch.set_num_threads(context.threads)
    facts: dict[str, Any] = {}

    @cache
    def stock(seed: int) -> list[Evaluation]:
        model, curve = fit_ssdlite(context.dataset(), seed, _TARGET_AP if seed else math.inf)
        if not seed:
            torch.save(model.state_dict(), context.folder / "stock_ssdlite.pt")
        return _noted(curve, facts, f"{_STOCK}, seed {seed}")

    def ours(seed: int) -> list[Evaluation]:
        return _noted(_train(context, context.folder / "recipe", f"seed={seed}"), facts, _OURS)

    def ours_to_target(seed: int) -> float:
        words = f"seed={seed}", f"train.target_ap={_TARGET_AP}", "train.eval_every=1"
        return _seconds_to_target(_train(context, context.new_folder(), *words))

    yield Contest(
        "The whole recipe, against the stock model's 20 epochs",
        "s",
        {_OURS: lambda seed: ours(seed)[-1]["seconds"]},
        {_STOCK: lambda seed: stock(seed)[-1]["seconds"]},
        target=2,
        facts=facts,
        rounds=1,
    )
    peers = {_STOCK: lambda seed: _seconds_to_target(stock(seed))}
    yield Contest(f"Time to AP {_TARGET_AP}", "s", {_OURS: ours_to_target}, peers, target=10, facts=facts, rounds=3)


def equal_time(context: Context) -> Iterator[Contest]:
    torch.set_num_threads(context.threads)
    facts: dict[str, Any] = {}

    def ours(seed: int) -> float:
        words = f"seed={seed}", f"train.max_minutes={_EQUAL_MINUTES}", "train.epochs=1000"
        curve = _noted(_train(context, context.folder / "equal_time", *words), facts, _OURS)
        return max(point["AP"] for point in curve)

    def stock(seed: int) -> float:
        _, curve = fit_ssdlite(context.dataset(), seed, seconds=60 * _EQUAL_MINUTES)
        return max(point["AP"] for point in _noted(curve, facts, _STOCK))

    yield Contest(
        f"Best AP in {_EQUAL_MINUTES} minutes", "AP", {_OURS: ours}, {_STOCK: stock}, target=2, facts=facts, rounds=1
    )


def _train(context: Context, folder: Path, *words: str) -> list[Evaluation]:
    data = [f"data.root={context.data.root[0]}"] if context.data.root else []
    run_ssd("train", "+experiment=ssd", "stages=[train]", "device=cpu", *data, f"output_dir={folder}", *words)
    return read_history(folder)


def _seconds_to_target(curve: list[Evaluation]) -> float:
    return next((point["seconds"] for point in curve if point["AP"] >= _TARGET_AP), math.inf)


def _noted(curve: list[Evaluation], facts: dict[str, Any], name: str) -> list[Evaluation]:
    facts[f"{name} (seconds, AP, AP50)"] = [
        (round(at["seconds"]), round(at["AP"], 3), round(at["AP50"], 3)) for at in curve
    ]
    return curve
