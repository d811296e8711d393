"""Tensors as a kind of input. uqbench stores only a hash of each, and reads them again at need."""

from uqbench.inputs.kind import InputKind


class Tensors(InputKind):
    noun = "preprocessed tensors"
