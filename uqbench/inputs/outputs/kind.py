"""A classifier's outputs as a kind of input: each is a row of features, followed by its logits."""

from typing import Any, Self

from uqbench.inputs.archives import Archive
from uqbench.inputs.kind import InputKind, NetworkInputs
from uqbench.inputs.outputs.checking import OutputsLayout
from uqbench.inputs.outputs.readers import open_outputs
from uqbench.inputs.reader import Reader, Reading


class ClassifierOutputs(InputKind):
    noun = "outputs"

    layout: OutputsLayout

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        wanted = reading.logits and isinstance(content, Archive)
        return open_outputs(cls, reading, content) if wanted else None

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Any) -> Self:
        return cls(layout=train.layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.layout.width,)
