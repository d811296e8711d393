"""Data that a Python caller gives: a Dataset, a DataLoader, or tensors with their labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data
from torch.utils._pytree import tree_leaves, tree_map

from uqbench.inputs.tensors.collating import Uneven, collate
from uqbench.interface.split import inference_batch_size
from uqbench.messages.errors import BadInput, Unmet

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
MASK = "attention_mask"
_FIRST = 4  # inputs, on which a model is tried
OTHER_BATCH = 32  # where the inputs' size is not known, as for text
_OVER_EVERYTHING = (data.RandomSampler, data.DistributedSampler)


def count_of(batch: Any) -> int:
    return len(tree_leaves(batch)[0])


def rows_of(batch: Any, rows: slice) -> Any:
    return tree_map(lambda leaf: leaf[rows], batch)


class _Rows(data.Dataset):
    """Tensors, or dictionaries of them, whose rows are the inputs."""

    def __init__(self, whole: Any, name: str) -> None:
        self.whole = whole
        lengths = {len(leaf) if leaf.ndim else 0 for leaf in tree_leaves(whole)}
        if len(lengths) != 1:
            raise BadInput(f"The arrays of {name} differ in length: {sorted(lengths)}.")
        self.count = lengths.pop()

    def __len__(self) -> int:
        return self.count

    def __getitems__(self, rows: list[int]) -> Any:
        return tree_map(lambda leaf: torch.as_tensor(leaf[rows]), self.whole)


class _Stream(data.IterableDataset):
    """One whose first items can be looked at, even if it can be read only once."""

    def __init__(self, stream: data.IterableDataset) -> None:
        self.stream, items = stream, iter(stream)
        self.first = list(islice(items, _FIRST))
        self._begun: Iterator[Any] | None = chain(self.first, items)

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return begun or iter(self.stream)


class TorchData:
    """Every input once, in the data set's order, however a loader would shuffle or drop them."""

    def __init__(
        self,
        given: Any,
        name: str,
        select: Callable[[Any], Any],
        device: torch.device | None = None,
        padding_token: int = 0,
    ) -> None:
        """`select` picks what the model takes out of a batch's inputs."""
        self.name, self.select, self.workers = name, select, 0
        self.device, self.padding_token = device, padding_token
        self.collate: Any = collate
        self.start_worker: Any = None
        self.size: int | None = None
        self.indices: Sequence[int] | None = None
        self.batched = False
        if isinstance(given, data.DataLoader):
            self.workers, self.start_worker = given.num_workers, given.worker_init_fn
            self.collate = collate if given.collate_fn is data.default_collate else given.collate_fn
            self.size, self.batched = given.batch_size, given.batch_sampler is None
            self.indices, given = _chosen_by(given, name), given.dataset
        elif (whole := _as_tensors(given)) is not None:
            given, self.collate = _Rows(whole, name), lambda batch: batch
        self.dataset = given
        indexed = hasattr(given, "__len__") and not isinstance(given, str | Mapping)
        if not (self._iterable or indexed):
            raise BadInput(
                f"{name} must be a Dataset, a DataLoader, or a pair of inputs and labels, not "
                f"{type(given).__name__}. uqbench.run takes names and paths."
            )
        if self.indices is None and not self._iterable:
            self.indices = range(len(given))
        if self._iterable:
            self._open_stream()

    def _open_stream(self) -> None:
        """Several workers would each give all of a stream that does not divide itself."""
        try:
            self.dataset, self.workers = _Stream(self.dataset), 0
        except (AttributeError, AssertionError):
            if not self.workers:
                raise
            self.workers = 1  # for one that cannot do without `get_worker_info()`

    @property
    def _iterable(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def count(self) -> int | None:
        """The number of inputs, if it is known before they are read."""
        return None if self.indices is None or self.batched else len(self.indices)

    @cached_property
    def first(self) -> Any:
        """The first few inputs."""
        if isinstance(self.dataset, _Stream):
            batches = self._batches(self.dataset.first, None, _FIRST, 0)
        else:
            indices, workers = self.indices and self.indices[:_FIRST], self.workers * self._iterable
            batches = self._batches(self.dataset, indices, _FIRST, workers)
        for inputs, _ in batches:
            return rows_of(inputs, slice(_FIRST))
        raise BadInput(f"{self.name} is empty.")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.first.shape[1:]) if isinstance(self.first, Tensor) else ()

    @property
    def augmented(self) -> bool:
        """Whether it has a transform, and its first images change from one reading to the next."""
        if not (self.count and len(self.shape) == 3 and _has_transform(self.dataset)):
            return False
        one, other = (self.take([*range(min(self.count, 16))]).float() for _ in range(2))
        return bool((one - other).abs().max() > one.std() / 10)

    def batches(self) -> Iterator[tuple[Any, Tensor | None]]:
        """Inputs, and their labels if they have any."""
        shape = self.shape
        size = self.size or (inference_batch_size(shape, self.device) if shape[1:] else OTHER_BATCH)
        if len(shape) == 3 and self.collate is collate:
            size = min(size, inference_batch_size(shape, self.device))
        return self._batches(self.dataset, self.indices, size, self.workers)

    def take(self, rows: list[int]) -> Any:
        if self.indices is None or self.batched:
            return tree_map(lambda leaf: leaf[rows], self._everything)
        indices = [self.indices[row] for row in rows]
        return next(self._batches(self.dataset, indices, len(rows), 0))[0]

    @cached_property
    def _everything(self) -> Any:
        if not (batches := [inputs for inputs, _ in self.batches()]):
            raise Unmet(f"It reads {self.name} again, which is a stream that has run out.")
        if len({tuple(leaf.shape[1:] for leaf in tree_leaves(each)) for each in batches}) > 1:
            raise Unmet(f"It reads {self.name} in other batches, so its inputs need one length.")
        return tree_map(lambda *leaves: torch.cat(leaves), *batches)

    def _batches(
        self, dataset: Any, indices: Sequence[int] | None, size: int, workers: int
    ) -> Iterator[tuple[Any, Tensor | None]]:
        loader = data.DataLoader(
            dataset,
            None if self.batched else size,
            sampler=indices,
            num_workers=workers,
            collate_fn=self.collate,
            worker_init_fn=self.start_worker,
            generator=torch.Generator(),  # or it would draw from the caller's
        )
        try:
            yield from map(self._parts, loader)
        except (TypeError, RuntimeError) as error:
            if "default_collate" not in str(error) and "equal size" not in str(error):
                raise
            raise self._cannot_batch(str(error).splitlines()[-1]) from error

    def _cannot_batch(self, cause: str) -> BadInput:
        return BadInput(
            f"The inputs of {self.name} cannot be batched: {cause}. Give the data set the model's "
            "transform, or pass a DataLoader with a `collate_fn`."
        )

    def _parts(self, batch: Any) -> tuple[Any, Tensor | None]:
        labels = None
        if isinstance(batch, list | tuple):
            if len(batch) > 2 and getattr(batch[0], "shape", 0) == getattr(batch[1], "shape", 1):
                raise BadInput(
                    f"The items of {self.name} seem to hold several inputs. Give those as a "
                    "dictionary, or as ((ids, mask), label)."
                )
            batch, labels = batch[0], batch[1] if batch[1:] else None
        if isinstance(batch, Mapping):
            if labels is None:
                labels = next((batch[key] for key in LABEL_KEYS if key in batch), None)
            tensors = {x: y for x, y in batch.items() if isinstance(y, Tensor | Uneven)}
            batch = {key: value for key, value in tensors.items() if key not in LABEL_KEYS}
        leaves = tree_leaves(batch)
        if not leaves or not all(isinstance(leaf, Tensor | Uneven) for leaf in leaves):
            raise BadInput(
                f"The inputs of {self.name} must be tensors, or dictionaries of them. Give the "
                "data set the model's transform or tokenizer."
            )
        return self._evened(self.select(batch)), labels if isinstance(labels, Tensor) else None

    def _evened(self, inputs: Any) -> Any:
        """Sequences of tokens are padded, if a mask tells the model so."""
        if not any(isinstance(leaf, Uneven) for leaf in tree_leaves(inputs)):
            return inputs
        if isinstance(inputs, dict) and MASK in inputs:
            fill = {"input_ids": self.padding_token}
            padded = {
                key: part.padded(fill.get(key, 0)) if isinstance(part, Uneven) else part
                for key, part in inputs.items()
            }
            if all(part is not None for part in padded.values()):
                return padded
        raise self._cannot_batch("they differ in size")


def _has_transform(dataset: Any) -> bool:
    inner = [*getattr(dataset, "datasets", []), getattr(dataset, "dataset", None)]
    own = any(getattr(dataset, name, None) is not None for name in ("transform", "transforms"))
    return own or any(_has_transform(each) for each in inner if each is not None)


def _chosen_by(loader: data.DataLoader, name: str) -> Sequence[int] | None:
    """The inputs that its sampler keeps to, as for a validation split. None for all of them."""
    if isinstance(loader.dataset, data.IterableDataset):
        return None
    batches = loader.batch_sampler
    sampler: Any = loader.sampler if batches is None else getattr(batches, "sampler", batches)
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, _OVER_EVERYTHING):
        return range(len(sampler.data_source)) if isinstance(sampler, data.RandomSampler) else None
    drawn = np.concatenate([[], *map(np.ravel, sampler)]).astype(int)
    if len(distinct := np.unique(drawn)) < len(drawn):
        raise BadInput(
            f"The sampler of {name} draws inputs at random, some twice and others never. Pass the "
            "loader's `dataset`, or a loader without that sampler."
        )
    return distinct.tolist()


def _as_tensors(given: Any) -> Any:
    """Inputs, or a pair of inputs and labels, as a tree of arrays. None for anything else."""

    def arrays(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: x for key, x in part.items() if isinstance(x, Tensor | np.ndarray)} or None
        return part if isinstance(part, Tensor | np.ndarray) else None

    pair = isinstance(given, tuple) or (isinstance(given, list) and len(given) == 2)
    if not pair or not 0 < len(given) <= 2 or (inputs := arrays(given[0])) is None:
        return arrays(given)
    if len(given) == 1 or given[1] is None:
        return (inputs,)
    labels = given[1] if isinstance(given[1], Tensor) else np.asarray(given[1])
    if isinstance(given, list) and (isinstance(given[1], Mapping) or labels.ndim != 1):
        return None  # a list of two inputs
    return (
        (inputs, labels) if isinstance(labels, Tensor) or labels.dtype.kind in "biuf" else (inputs,)
    )
