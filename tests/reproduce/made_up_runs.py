"""Logs of runs that never happened, written by the real callback, for MLPerf's checkers to read."""

import time

from ssd.reproduce.mlperf_log import MlperfLog, Submission
from ssd.reproduce.results import benchmark_of
from ssd.training.schedule import Schedule
from tests.models.references.cases import experiment

SAMPLES = {"mlperf_ssd300": (117_266, 5_000), "mlperf_retinanet": (1_170_301, 24_781)}


def closed_log(path, name, *overrides):
    recipe, (train, val) = experiment(name, *overrides), SAMPLES[name]
    schedule = Schedule.for_images(train, recipe.train, recipe.schedule)
    return MlperfLog(
        path, Submission(benchmark_of(name), [], "8 x made up", 8, recipe, schedule, val), time.monotonic()
    )


def play(callback, epochs, last_ap, history=()):
    """These epochs, with the recipe's evaluations. Returns the history."""
    history = list(history)
    for epoch in epochs:
        callback.epoch_started(epoch)
        callback.epoch_finished(epoch)
        if epoch % callback.submission.schedule.eval_every == 0:
            callback.evaluation_started(epoch)
            history.append({"epoch": epoch, "AP": last_ap if epoch == epochs[-1] else 0.1})
            callback.evaluated(history)
    return history


def write_run(path, name, epochs, last_ap):
    callback = closed_log(path, name)
    callback.started(0, [])
    play(callback, range(1, epochs + 1), last_ap)
    callback.finished(last_ap >= callback.submission.recipe.train.target_ap)
    return path
