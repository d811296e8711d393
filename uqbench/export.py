"""From a finished run and its cached weights to a detector's folder."""

import math
import os
import shlex
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from uqbench.cache import Cache, Entry
from uqbench.data.preprocessing import Preprocessing
from uqbench.errors import BadInput, unknown
from uqbench.jobs.scoring import FITTED, SCORES
from uqbench.jobs.trained import WEIGHTS
from uqbench.plugins import load_registry
from uqbench.runs.folder import read_record, read_table
from uqbench.runs.record import IMPORTED, Provenance, RunRecord, ScoreRecord
from uqbench.saving import load_state, save_state
from uqbench.storage import digest, file_digest, require_writable, write_bytes
from uqbench.userdata.manifest import MANIFEST, Code, Manifest, read_manifest

SCORE_TOLERANCE = 1e-4
"""How far, relatively, another batch or machine may move a score."""


@dataclass(frozen=True)
class Exported:
    manifest: Manifest
    validation: np.ndarray
    """The uncertainty of each in-distribution validation input."""
    samples: pd.DataFrame
    """The run's rows for this method and seed."""

    def summary(self) -> str:
        """What the threshold does on the validation and test sets."""
        manifest, count = self.manifest, len(self.validation)
        kept = int((self.validation <= manifest.threshold).sum())
        # The share of new inputs below the k-th of n scores follows Beta(k, n + 1 − k).
        low, high = betaincinv(kept, count + 1 - kept, [0.025, 0.975])
        lines = [
            f"{manifest.method}, seed {manifest.seed}: accepts an uncertainty up to "
            f"{manifest.threshold:.6g}.",
            f"  validation: keeps {_share(kept, count)}. Of new, independent inputs like these, "
            f"expect it to keep {low:.1%} to {high:.1%}.",
        ]
        if kept > _rank(manifest.keep, count):
            lines.append("  That is more than was asked for, because scores tie at the threshold.")
        sets = self.samples.groupby(["is_ood", "dataset"], sort=False, observed=True)
        for (is_ood, name), rows in sets:
            accepted = rows["uncertainty"] <= manifest.threshold
            if is_ood:
                lines.append(f"  {name} (OoD): rejects {_share((~accepted).sum(), len(rows))}.")
                continue
            right = rows["prediction"] == rows["label"]
            among = f", and {right[accepted].mean():.1%} among those kept" if accepted.any() else ""
            lines.append(
                f"  {name} (test): keeps {_share(accepted.sum(), len(rows))}. "
                f"Accuracy is {right.mean():.1%}{among}."
            )
        if manifest.code.plugins:
            lines.append(
                f"The folder holds no code. It needs the plugin that defines "
                f"{' and '.join(manifest.code.plugins)}: install it, or pass --plugin to predict."
            )
        return "\n".join(lines)


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})"


def _rank(keep: float, count: int) -> int:
    return max(1, math.ceil(round(keep * count, 6)))  # 0.55 × 100 is 55.00000000000001


def choose_threshold(uncertainty: np.ndarray, keep: float) -> float:
    """The strictest threshold that accepts the share `keep` of these scores, or more."""
    last = np.sort(uncertainty)[_rank(keep, len(uncertainty)) - 1]
    following = uncertainty[uncertainty > last].min(initial=np.inf)
    # A little room, so that the last accepted input still passes when it is scored again.
    threshold = last + min(SCORE_TOLERANCE * abs(last), (following - last) / 2)
    return float(threshold if threshold < following else last)


def export(
    run: Path,
    label: str,
    keep: float,
    out: Path,
    benchmark: str | None = None,
    seed: int | None = None,
) -> Exported:
    """Write the detector. It needs neither the data nor any plugin, and fits nothing again."""
    if not 0 < keep <= 1:
        raise BadInput(f"--keep is a share above 0 and up to 1, such as 0.95, not {keep:g}.")
    record = read_record(run)
    job = _choose_job(record, label, benchmark, seed)
    described, origin = record.benchmarks[job.benchmark], _provenance(record, job)
    samples = read_table(run, record, "samples")
    for column in ("benchmark", "method", "seed"):
        samples = samples[samples[column] == getattr(job, column)]

    entry = _cached("scores", job.key, origin)
    if reason := entry.info["unsaveable"]:
        raise BadInput(f"{job.method} cannot be exported: {reason}")
    scores = load_state(entry.folder / SCORES)
    if not np.allclose(scores["samples"]["uncertainty"], samples["uncertainty"], SCORE_TOLERANCE):
        raise _stale("The cached weights are not the ones behind this report.", origin)
    parts = list(filter(None, [entry.info["contender"], entry.info["contender"]["host"]]))
    code = _code([part["method"] for part in parts], described.methods[job.method].source, origin)
    # The layout of `Method.save`, which cannot be called without the method's code.
    state = {
        "methods": [{"name": part["method"], "options": part["options"]} for part in parts],
        "architecture": entry.info["architecture"],
        "models": [
            _weights(key, origin, content) for key, content in entry.info["networks"].items()
        ],
        "fitted": load_state(entry.folder / FITTED),
    }
    encoder = entry.info["encoder"] and _weights(entry.info["encoder"], origin)
    validation = scores["validation"]["uncertainty"]

    require_writable(out, "detector's folder")
    with Cache().locked("exports", digest(str(out.resolve()))):
        earlier = _earlier_files(out)
        manifest = Manifest(
            method=job.method,
            benchmark=job.benchmark,
            seed=job.seed,
            backbone=described.backbone,
            classes=described.classes,
            columns=described.columns,
            preprocessing=Preprocessing.model_validate(described.preprocessing),
            keep=keep,
            threshold=choose_threshold(validation, keep),
            weights=_store(out, "method", state),
            encoder=_store(out, "encoder", encoder) if encoder else None,
            code=code,
            versions=origin.versions,
        )
        # Until this line an earlier detector in the folder is whole, and after it the new one is.
        write_bytes(out / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
        for name in earlier - {manifest.weights, manifest.encoder}:
            (out / name).unlink(missing_ok=True)
    return Exported(manifest, validation, samples)


def _choose_job(record: RunRecord, label: str, name: str | None, seed: int | None) -> ScoreRecord:
    if name is None and len(record.benchmarks) != 1:
        raise BadInput(f"Choose a benchmark with --benchmark: {', '.join(record.benchmarks)}.")
    name = name or next(iter(record.benchmarks))
    if name not in record.benchmarks:
        raise unknown("benchmark", name, record.benchmarks)
    benchmark = record.benchmarks[name]
    if benchmark.held_out:
        raise BadInput(
            f"This run held out the classes {', '.join(benchmark.held_out)} to serve as OoD data, "
            "so a detector from it would not know them. Run again with --ood, which trains on "
            "every class."
        )
    if "validation" not in benchmark.splits:
        raise BadInput(
            f"{name} has no validation split to set a threshold on. Run again with a "
            "`validation_size` above 0."
        )
    if label not in benchmark.methods:
        labels = {known.lower(): known for known in benchmark.methods}
        if label.lower() not in labels:
            raise unknown("method in this run:", label, benchmark.methods)
        label = labels[label.lower()]
    if benchmark.methods[label].source == IMPORTED:
        raise BadInput(f"The scores of {label} were imported, so there is no model to export.")
    jobs = {job.seed: job for job in record.scores if (job.benchmark, job.method) == (name, label)}
    # The first seed and not the best, which would be chosen on test data.
    seed = min(jobs, default=0) if seed is None else seed
    for problem in record.problems:
        about = (problem.benchmark, problem.method) == (name, label) and problem.seed in (
            None,
            seed,
        )
        if about and problem.kind != "warning":
            raise BadInput(f"{label}, seed {seed}, cannot be exported. {problem.reason}")
    if seed not in jobs:
        raise BadInput(f"{label} has no seed {seed}, only {sorted(jobs)}.")
    return jobs[seed]


def _provenance(record: RunRecord, job: ScoreRecord) -> Provenance:
    """Of the runs that were merged into this one, the one that made the job."""
    for origin in record.provenance:
        table = origin.suite.get("benchmarks", {}).get(job.benchmark, {})
        if job.method in (table.get("methods") or ()) and job.seed < (table.get("seeds") or 1):
            return origin
    return record.provenance[0]


def _stale(reason: str, origin: Provenance) -> BadInput:
    return BadInput(f"{reason} Rebuild them with this command, then export:\n  {origin.command}")


def _cached(kind: str, key: str, origin: Provenance) -> Entry:
    cache = Cache()
    if entry := cache.find(kind, key):
        return entry
    if (cache.root / kind / key).exists():
        cache.remove(kind, key)  # It is damaged, and a run with cached scores would not look.
    raise _stale(f"The weights are no longer in the cache {cache.root}.", origin)


def _weights(key: str, origin: Provenance, content: str | None = None) -> dict[str, Any]:
    entry = _cached("networks", key, origin)
    if content not in (None, entry.files[WEIGHTS]):
        raise _stale("The cached weights are not the ones that were scored.", origin)
    return load_state(entry.folder / WEIGHTS)


def _code(names: list[str], source: str, origin: Provenance) -> Code:
    registry = load_registry()
    found = {name: registry.methods.get(name.lower()) for name in names}
    built_in = {
        name: registry.sources[method].code
        for name, method in found.items()
        if method and method.__module__.startswith("uqbench.methods.")
    }
    plugins = [name for name in names if name not in built_in]
    hashes = list(built_in.values())
    if not plugins and source != (digest(*hashes) if hashes[1:] else hashes[0]):
        raise _stale(f"The code of {'@'.join(names)} is newer than the run's weights.", origin)
    words = [part for word in shlex.split(origin.command) for part in word.split("=", 1)]
    files = [Path(value).name for flag, value in pairwise(words) if flag == "--plugin"]
    return Code(built_in=built_in, plugins=plugins, files=files, source=source)


def _earlier_files(out: Path) -> set[str]:
    """The weights of the detector that the folder holds now, which are the only files to delete."""
    if not os.path.lexists(out / MANIFEST):
        return set()
    try:
        earlier = read_manifest(out)
    except BadInput as error:
        raise BadInput(f"{error} It would be replaced, so choose another --out.") from error
    return set(filter(None, [earlier.weights, earlier.encoder]))


def _store(out: Path, role: str, state: object) -> str:
    with tempfile.TemporaryDirectory(dir=out, prefix=".uqbench-") as scratch:
        path = Path(scratch) / role
        save_state(path, state)
        return path.replace(out / f"{role}-{file_digest(path)[:16]}.safetensors").name
