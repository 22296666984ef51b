"""`ssd audit`."""

import logging
from collections import Counter
from dataclasses import replace

from ssd.config.audit import AuditConfig
from ssd.data.classes import align
from ssd.data.for_model import has_known_boxes, open_for, require_real_data, scored_split
from ssd.errors import SsdError
from ssd.evaluation.suspects import Audit, find_suspects
from ssd.evaluation.table import DetectionTable
from ssd.report.suspects_page import write_suspects_page
from ssd.runtimes import open_runtime
from ssd.runtimes.scoring import detect_split
from ssd.system.files import new_output_dir, write_result

log = logging.getLogger(__name__)


def run(config: AuditConfig) -> Audit:
    assert config.weights
    runtime = open_runtime(config.weights, throughput=True, adapter=config.adapter, **config.runtime_options())
    runtime.require_class_names()
    spec = runtime.spec
    require_real_data(spec, config.data)
    scored = scored_split(open_for(spec, config.data), config.data.split, spec, config.weights)
    if not has_known_boxes(spec, scored.split):
        raise SsdError(f"the data has no box of a class that {config.weights} knows: {', '.join(spec.classes[:20])}")
    split = align(scored.split, spec.classes)
    # The model can say nothing of other classes, and their boxes only excuse its detections, as a crowd's does.
    split = replace(split, crowd=split.crowd | (split.labels >= len(spec.classes)))
    folder = new_output_dir(config.output_dir, "audit")
    found = DetectionTable.stack(detect_split(runtime, split))
    suspects = find_suspects(split, found, 0.5 if spec.score_threshold is None else spec.score_threshold)
    audit = Audit(str(config.weights), split.name, len(split), len(split.boxes), scored.seen, suspects)
    write_result(folder / "suspects.json", audit)
    page = write_suspects_page(folder / "suspects.html", audit, split, config.shown)

    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(each.kind for each in suspects).most_common())
    among = f"{audit.labels:,} labels in {audit.images:,} {split.name} images"
    log.info("%s suspects among %s: %s", f"{len(suspects):,}", among, kinds or "nothing stands out")
    if scored.seen:
        log.info("The model was trained on %d of these images, and may have learnt their mistakes", scored.seen)
    log.info("Likeliest first: %s", page)
    return audit
