"""A detector's folder, which is replaced whole or not at all."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from uqbench.detector.manifest import GRAPH, MANIFEST, DetectorRecord, Manifest, read_manifest
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import is_built_in, load_registry
from uqbench.plugins.saved import SavedMethod
from uqbench.store.cache import Cache
from uqbench.store.files import digest, file_digest, replacing, require_writable, write_bytes
from uqbench.store.tensors import save_state


def write_detector(
    out: Path,
    saved: SavedMethod,
    encoder: dict[str, Any] | None,
    about: DetectorRecord,
    graph: bytes | None = None,
) -> Manifest:
    """`graph` is the content of its ONNX file, if it is to have one."""
    require_writable(out, "detector's folder")
    with Cache().locked("exports", digest(str(out.resolve()))):
        earlier = earlier_files(out)
        manifest = Manifest(
            weights=_store(out, "method", saved.write),
            encoder=None
            if encoder is None
            else _store(out, "encoder", partial(save_state, state=encoder)),
            onnx=hashlib.sha256(graph).hexdigest() if graph else None,
            **{key: getattr(about, key) for key in DetectorRecord.model_fields.keys() - {"format"}},
        )
        with ExitStack() as afterwards:
            if graph:
                afterwards.enter_context(replacing(out / GRAPH)).write_bytes(graph)
            # The graph's name is fixed, so it is absent for a moment rather than ever stale.
            (out / GRAPH).unlink(missing_ok=True)
            # Until this line an earlier detector in the folder is whole, and after it the new one.
            write_bytes(out / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
        for name in earlier - {manifest.weights, manifest.encoder}:
            (out / name).unlink(missing_ok=True)
    return manifest


def built_in_code(names: list[str]) -> dict[str, str]:
    """The hash of each of these methods that comes with uqbench."""
    registry = load_registry().with_built_ins(names)
    kinds = {name: registry.methods.get(name.lower()) for name in names}
    return {name: registry.code(name) for name, x in kinds.items() if x and is_built_in(x)}


def earlier_files(out: Path) -> set[str]:
    """The weights of the detector in the folder. Raises if replacing it would lose other files."""
    try:
        earlier = read_manifest(out) if os.path.lexists(out / MANIFEST) else None
    except BadInput as error:
        raise BadInput(f"{error} It would be replaced, so choose another --out.") from error
    graph = out / GRAPH
    if os.path.lexists(graph) and not (
        earlier and graph.is_file() and file_digest(graph) == earlier.onnx
    ):
        raise BadInput(
            f"{graph} is not as uqbench wrote it beside a {MANIFEST}, and would not match the new "
            "detector. Move it away, or choose another --out."
        )
    return set(filter(None, [earlier.weights, earlier.encoder])) if earlier else set()


def _store(out: Path, role: str, write: Callable[[Path], None]) -> str:
    with tempfile.TemporaryDirectory(dir=out, prefix=".uqbench-") as scratch:
        path = Path(scratch) / role
        write(path)
        return path.replace(out / f"{role}-{file_digest(path)[:16]}.safetensors").name
