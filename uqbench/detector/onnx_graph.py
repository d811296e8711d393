"""A detector as one ONNX graph, from preprocessed inputs to decisions.

The graph is recorded on a single input, and loops over the batch. No score may depend on the rest
of its batch anyway, and so a method's code need not be written for a symbolic batch size.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper
from onnxscript import ir
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from uqbench.detector.decision import Decision
from uqbench.detector.detector import Detector, Verdict
from uqbench.detector.feeds import RawFeed
from uqbench.detector.manifest import GRAPH, TOKENIZER
from uqbench.detector.text_graph import OnTokens
from uqbench.detector.tracing import Untraceable, traced
from uqbench.inputs.text.kind import Texts
from uqbench.messages.errors import BadInput

INPUT, OUTPUTS = "inputs", Verdict._fields
OPSET = 20
BATCH_SIZES = (1, 3, 12)
TOLERANCE = 1e-3
"""Relative. The runtimes round float32 differently, and whitening magnifies that."""


def onnx_files(detector: Detector) -> tuple[dict[str, bytes], float]:
    """The checked graph and any tokenizer, and how far the uncertainty is from PyTorch's."""
    assert isinstance(detector.feed, RawFeed)
    kind, files = detector.feed.kind, {}
    stored = torch.from_numpy(kind.examples(sum(BATCH_SIZES)))
    batches = [detector.feed.preprocessed(x).contiguous() for x in stored.split([*BATCH_SIZES])]
    expected = detector.decide(stored)
    try:
        if isinstance(kind, Texts):
            files[TOKENIZER], example = kind.tokeniser.content.encode(), batches[1][-1:]
            graph = _converted(OnTokens(detector, example), example, any_length=True)
        else:
            graph = _converted(traced(lambda x: tuple(detector.forward(x)), batches[0]), batches[0])
        return files | {GRAPH: graph}, _difference(graph, batches, expected, detector)
    except MemoryError:
        raise
    except Exception as error:  # A plugin may do anything, and three libraries have their errors.
        raise BadInput(
            f"{detector.record.method} cannot be written as ONNX: {_cause(error)}. Choose another "
            "method, or export this one without --onnx."
        ) from error


class _Row(torch.nn.Module):
    """One input without its batch axis, to four scalars."""

    def __init__(self, recorded: torch.nn.Module) -> None:
        super().__init__()
        self.recorded = recorded

    def forward(self, row: Tensor) -> tuple[Tensor, ...]:
        prediction, confidence, uncertainty, accepted, on_course = self.recorded(row[None])
        # An input that needs a branch which was not recorded gets no score, and not a wrong one.
        scores = (torch.where(on_course, each, torch.nan) for each in (confidence, uncertainty))
        return tuple(each[0] for each in (prediction, *scores, accepted & on_course))


def _converted(recorded: torch.nn.Module, example: Tensor, any_length: bool = False) -> bytes:
    sides = ({0: torch.export.Dim.DYNAMIC},) if any_length else None
    with _quiet():
        program = torch.onnx.export(
            torch.export.export(_Row(recorded).eval(), (example[0],), dynamic_shapes=sides),
            opset_version=OPSET,
            optimize=False,  # It takes a tiny addend for 0, and the runtime optimises anyway.
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:  # onnxruntime warns of each CastLike that it cannot fold
        like = node.inputs[1] if node.op_type == "CastLike" else None
        constant = like and ir.convenience.get_const_tensor(like)
        if like and (dtype := like.dtype or (constant and constant.dtype)):
            node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", dtype)
            node.resize_inputs(1)
    # The metadata has stack traces, with the paths of the machine that exported it.
    model = ir.to_proto(ClearMetadataAndDocStringPass()(program.model).model)
    body = model.graph

    def batched(name: str, row: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = row.type.tensor_type
        shape = ["batch", *(side.dim_value or "tokens" for side in kind.shape.dim)]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    # The weights go outside the loop, where onnxruntime keeps one copy fewer of them.
    weights = list(body.initializer)
    del body.initializer[:], body.value_info[:]
    loop = helper.make_node("Scan", [INPUT], OUTPUTS, body=body, num_scan_inputs=1)
    ends = [batched(INPUT, body.input[0])], list(map(batched, OUTPUTS, body.output))
    model.graph.CopyFrom(helper.make_graph([loop], "detector", *ends, weights))
    return model.SerializeToString()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own insides."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _difference(
    graph: bytes, batches: list[Tensor], expected: list[Decision], detector: Detector
) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    parts = [session.run(OUTPUTS, {INPUT: batch.numpy()}) for batch in batches]
    found = zip(*map(np.concatenate, zip(*parts, strict=True)), strict=True)
    scores = [abs(row.uncertainty) for row in expected if not row.error]
    if not scores:
        raise Untraceable(f"it gives no score to check against. {expected[0].error}")
    # A score near 0 may be the difference of two large terms.
    floor, largest = max(float(np.median(scores)), 0.01), 0.0
    for row, (index, confidence, uncertainty, accepted) in zip(expected, found, strict=True):
        if row.error:
            continue
        if np.isnan(uncertainty):
            raise Untraceable("its graph gives NaN, as when an `if` depends on a tensor's values")
        scale = max(abs(row.uncertainty), floor)
        difference = abs(uncertainty - row.uncertainty) / scale
        borderline = abs(row.uncertainty - detector.threshold) <= difference * scale * 1.01
        agree = {
            "uncertainty": difference <= TOLERANCE,
            "confidence": abs(confidence - row.confidence) <= TOLERANCE,
            # Classes may tie, but not once one of them has over half of the probability.
            "prediction": detector.classes[index] == row.prediction or row.confidence < 0.501,
            "accepted": accepted == row.accepted or borderline,
        }
        for name in (name for name in agree if not agree[name]):
            raise Untraceable(
                f"its graph's `{name}` differs from PyTorch's, as when a score is computed with "
                "NumPy or depends on the other inputs of its batch"
            )
        largest = max(largest, difference)
    return largest


def _cause(error: BaseException) -> str:
    """The first line of the innermost error, which names the operator at fault."""
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")
