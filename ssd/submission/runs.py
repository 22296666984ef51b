"""The LoadGen runs of a submission. Each is kept whole or not at all, so that the work can be taken up again."""

import logging
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ssd.benchmark.loadgen import read_detail_log
from ssd.benchmark.results import Row
from ssd.benchmark.suite import benchmark_file
from ssd.config.adapter import AdapterSettings
from ssd.config.benchmark import BenchmarkSettings, Scenario, official_name
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.system.files import read_result, write_bytes, write_result

log = logging.getLogger(__name__)

_ROW_FILE = "row.json"
# A scenario -> the key of its rate in user.conf, that in LoadGen's log, and the log's units in one of the file's.
_RATES = {
    "single_stream": ("target_latency", "requested_single_stream_expected_latency_ns", 1e6),
    "multi_stream": ("target_latency", "requested_multi_stream_expected_latency_ns", 1e6),
    "server": ("target_qps", "requested_server_target_qps", 1),
    "offline": ("target_qps", "requested_offline_expected_qps", 1),
}


@dataclass(frozen=True)
class Runs:
    """`folder/SCENARIO/KIND` holds LoadGen's logs, where KIND is accuracy, performance or a test's name."""

    folder: Path
    weights: Path
    adapter: AdapterSettings | None
    split: Split
    settings: BenchmarkSettings
    conf: str  # the lines of user.conf that hold for every run

    def logs(self, scenario: Scenario, kind: str) -> Path:
        return self.folder / official_name(scenario) / kind

    def accuracy(self, scenario: Scenario) -> Row:
        return self._kept(scenario, "accuracy") or self._run(scenario, "accuracy", self.conf)

    def performance(self, scenario: Scenario) -> Row:
        row = self._kept(scenario, "performance")
        if row and (scenario != "server" or row.scenarios[scenario].latency_bound_ms == self._bound_ms()):
            return row
        for test in self.logs(scenario, "").glob("TEST*"):  # they are compared with this run, at its rate
            shutil.rmtree(test)
        return self._run(scenario, "performance", self.conf)

    def test(self, scenario: Scenario, name: str, audit: Path) -> Row:
        return self._kept(scenario, name) or self._run(scenario, name, self.user_conf(scenario), audit)

    def user_conf(self, scenario: Scenario) -> str:
        """With the rate that the performance run used."""
        key, logged, units = _RATES[scenario]
        rate = read_detail_log(self.logs(scenario, "performance"))[logged] / units
        return f"{self.conf}*.{official_name(scenario)}.{key} = {rate:f}\n"

    def set_aside(self, scenario: Scenario, kind: str) -> Path:
        """Keep a failed run's logs where the next try does not take them for done."""
        return _moved(self.logs(scenario, kind), self.logs(scenario, f"failed-{kind}"))

    def _bound_ms(self) -> float:
        """Server's, which user.conf may set."""
        given = re.findall(r"^\S+\.Server\.target_latency\s*=\s*([\d.]+)", self.conf, re.MULTILINE)
        return float(given[-1]) if given else self.settings.latency_bound_ms

    def _kept(self, scenario: Scenario, kind: str) -> Row | None:
        file = self.logs(scenario, kind) / _ROW_FILE
        return msgspec.convert(read_result(file), Row) if file.is_file() else None

    def _run(self, scenario: Scenario, kind: str, conf: str, audit: Path | None = None) -> Row:
        log.info("%s: %s", official_name(scenario), kind)
        scratch = self.logs(scenario, "running")
        shutil.rmtree(scratch, ignore_errors=True)
        write_bytes(scratch / "user.conf", conf.encode())
        mode = "accuracy" if kind == "accuracy" else "performance"
        settings = replace(self.settings, scenarios=(scenario,), modes=(mode,), user_conf=scratch / "user.conf")
        row = benchmark_file(self.weights, self.split, settings, scratch, self.adapter, audit)
        logs = scratch / scenario / "accuracy" if mode == "accuracy" else scratch / scenario
        result = row.scenarios.get(scenario)
        if result and not result.valid:
            kept = _moved(logs, self.logs(scenario, f"failed-{kind}"))
            raise SsdError(f"LoadGen's verdict on {kept} is INVALID. {result.reason}")
        write_result(logs / _ROW_FILE, row)
        _moved(logs, self.logs(scenario, kind))
        shutil.rmtree(scratch)
        return row


def _moved(source: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    return source.rename(target)
