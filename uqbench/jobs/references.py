"""A suite's reference figures, matched to the metrics, labels and OoD sets that they are about."""

import math
from collections.abc import Collection

from uqbench.experiment.prepared import Prepared
from uqbench.experiment.references import Reference
from uqbench.messages.errors import BadInput, unknown
from uqbench.questions import METRICS
from uqbench.runs.record import ReferenceRecord
from uqbench.statistics.metric import GROUPS


def reference_records(prepared: Prepared, labels: Collection[str]) -> list[ReferenceRecord]:
    """In the spelling of the run. Refuses an `ood` that is no set of the benchmark, nor a group."""
    spelt = {label.lower(): label for label in labels}
    maybe_skipped = (prepared.spec.ood or []) if prepared.missing else []
    sets = {name.lower(): name for name in [*GROUPS, *maybe_skipped, *prepared.ood]}
    records = []
    for reference in prepared.spec.references:
        check_figures(reference)
        for metric, ood, label, value in reference.figures():
            if ood is not None and ood.lower() not in sets:
                raise unknown(f"OoD set in the reference {reference.source!r}:", ood, sets.values())
            records.append(
                ReferenceRecord(
                    source=reference.source,
                    note=reference.note,
                    method=spelt.get(label.lower(), label),
                    ood="" if ood is None else sets[ood.lower()],
                    metric=metric,
                    value=value,
                )
            )
    return records


def check_figures(reference: Reference) -> None:
    """Refuse an unknown metric, keys that do not fit it, and a value outside its range."""
    where = f"The reference {reference.source!r}"
    for key, table in (reference.model_extra or {}).items():
        if key not in METRICS:
            raise BadInput(f"{where}: {unknown('key', key, [*METRICS, *Reference.model_fields])}")
        if not isinstance(table, dict):
            raise BadInput(f"{where}, {key}: {_form(key)}")
    for metric, ood, label, value in reference.figures():
        place = f"{where}, {'.'.join(filter(None, [metric, ood, label]))}"
        least, most = METRICS[metric].range
        if (ood is None) == ("ood" in METRICS[metric].needs):
            raise BadInput(f"{place}: {_form(metric)}")
        if type(value) not in (int, float) or not math.isfinite(value):
            raise BadInput(f"{place}: it must be a finite number, not {value!r}.")
        if most == 1 < value <= 100:
            raise BadInput(f"{place}: Metrics are fractions: write {value / 100:g} for {value:g}%.")
        if not least <= value <= most:
            raise BadInput(f"{place}: it must be from {least:g} to {most:g}, not {value:g}.")


def _form(metric: str) -> str:
    if "ood" in METRICS[metric].needs:
        return f"it goes by OoD set and then by label, as in {metric}.mnist.softmax = 0.5."
    return f"it goes by label alone, as in {metric}.softmax = 0.5."
