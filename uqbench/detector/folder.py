"""A detector's folder, which is replaced whole or not at all."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from uqbench.detector.manifest import (
    GRAPH,
    MANIFEST,
    TOKENIZER,
    DetectorRecord,
    Manifest,
    read_manifest,
)
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import is_built_in, load_registry
from uqbench.plugins.saved import SavedMethod
from uqbench.store.files import file_digest, replacing, require_writable, write_bytes
from uqbench.store.locks import lock_on
from uqbench.store.origin import Origin
from uqbench.store.overwriting import in_the_way, record_in_the_way, refuse, sealed
from uqbench.store.tensors import save_state

_LOCK = ".uqbench-export-lock"
"""In the folder itself, since the cache may be read-only or another machine's."""


def write_detector(
    out: Path,
    saved: SavedMethod,
    encoder: dict[str, Any] | None,
    about: DetectorRecord,
    served: dict[str, bytes],
    overwrite: bool = False,
) -> Manifest:
    """`served` has its ONNX file and the tokenizer for that, if it is to have them."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in served.items()}
    origins = [*filter(None, [about.origin]), _likeness_of(about)]
    earlier_files(out, origins, overwrite, served)  # before the lock, which leaves a file
    require_writable(out, "detector's folder")
    with lock_on(out / _LOCK):
        earlier = earlier_files(out, origins, overwrite, served)
        manifest = Manifest(
            weights=_store(out, "method", saved.write),
            encoder=None
            if encoder is None
            else _store(out, "encoder", partial(save_state, state=encoder)),
            onnx=hashes.get(GRAPH),
            tokenizer=hashes.get(TOKENIZER),
            **{key: getattr(about, key) for key in DetectorRecord.model_fields.keys() - {"format"}},
        )
        with ExitStack() as afterwards:
            for name, content in served.items():
                afterwards.enter_context(replacing(out / name)).write_bytes(content)
            # Their names are fixed, so they are absent for a moment rather than ever stale.
            for name in earlier & {GRAPH, TOKENIZER}:
                (out / name).unlink(missing_ok=True)
            # Until this line an earlier detector in the folder is whole, and after it the new one.
            write_bytes(out / MANIFEST, sealed(manifest, indent=2))
        for name in earlier - {manifest.weights, manifest.encoder, *served}:
            (out / name).unlink(missing_ok=True)
    return manifest


def built_in_code(names: list[str]) -> dict[str, str]:
    """The hash of each of these methods that comes with uqbench."""
    registry = load_registry().with_built_ins(names)
    kinds = {name: registry.methods.get(name.lower()) for name in names}
    return {name: registry.code(name) for name, x in kinds.items() if x and is_built_in(x)}


def likeness(
    benchmark: str, classes: list[str], columns: list[str] | None, model: str | None = None
) -> Origin:
    """All that tells the experiment of a detector that stores no origin."""
    return Origin.named("detector", benchmark, classes, columns, model)


def _likeness_of(about: DetectorRecord) -> Origin:
    model = about.classifier.weights if about.classifier else None
    return likeness(about.benchmark, about.classes, about.columns, model)


def earlier_files(
    out: Path, origins: list[Origin], overwrite: bool, coming: Iterable[str] = ()
) -> set[str]:
    """Those that a new detector in the folder replaces. Raises if it is not for these to."""
    fixed: dict[str, str | None] = dict.fromkeys([GRAPH, *coming])
    try:
        earlier = read_manifest(out)
    except BadInput:
        refuse(_changed(out, fixed | {MANIFEST: None}), overwrite)
        return {*fixed}
    origin = earlier.origin or _likeness_of(earlier)
    found = record_in_the_way(out / MANIFEST, [origin], origins)
    # Even without a new graph the old one goes, since it would not match the new detector.
    fixed |= {GRAPH: earlier.onnx} | ({TOKENIZER: earlier.tokenizer} if earlier.tokenizer else {})
    refuse(found | _changed(out, fixed), overwrite)
    files = filter(Path.is_file, (out / x for x in (earlier.weights, earlier.encoder) if x))
    return {*fixed, *(file.name for file in files if file.stem.endswith(file_digest(file)[:16]))}


def _changed(out: Path, hashes: dict[str, str | None]) -> dict[Path, str]:
    return {
        k: x for name, known in hashes.items() for k, x in in_the_way(out / name, known).items()
    }


def _store(out: Path, role: str, write: Callable[[Path], None]) -> str:
    with tempfile.TemporaryDirectory(dir=out, prefix=".uqbench-") as scratch:
        path = Path(scratch) / role
        write(path)
        return path.replace(out / f"{role}-{file_digest(path)[:16]}.safetensors").name
