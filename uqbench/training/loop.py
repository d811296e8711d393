"""The one training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from uqbench.fast import fast_path
from uqbench.fast.process import threads_for
from uqbench.inputs.stored_split import StoredSplit
from uqbench.interface.model import Batch, Model, backbones_of, embedding_of
from uqbench.interface.split import Split
from uqbench.messages.progress import Progress, say
from uqbench.store.tensors import Damaged, load_state, save_state
from uqbench.training.batching import Batches
from uqbench.training.devices import precision, synchronize
from uqbench.training.randomness import derive_seed, seed_everything
from uqbench.training.recipe import Recipe

CHECKPOINT_INTERVAL_SECONDS: float = 60


class Diverged(ArithmeticError):
    """The loss stopped being a number."""


@dataclass
class History:
    step: int = 0
    seconds: float = 0
    """Time spent training, without the validation passes and checkpoints."""
    curves: list[tuple[int, str, float]] = field(default_factory=list)
    """Rows of epoch, quantity and value."""


class Trainer:
    """Trains one model. All randomness derives from `seed` and the step, so none is stored."""

    def __init__(
        self,
        model: Model,
        train: StoredSplit,
        recipe: Recipe,
        seed: int,
        auxiliary: StoredSplit | None = None,
    ) -> None:
        self.device = train.device
        self.model = model.to(self.device)
        self.train, self.recipe, self.seed = train, recipe, seed
        self.batches = Batches(train, recipe, derive_seed(seed, "order"))
        self.outliers = auxiliary and Batches(auxiliary, recipe, derive_seed(seed, "outliers"))
        self.steps = min(recipe.epochs * self.batches.per_epoch, recipe.max_steps or 2**63)
        self._planned = self.steps
        self.optimizer = _optimizer(model, recipe, self.device)
        self.history = History()
        self.checkpoint_seconds = CHECKPOINT_INTERVAL_SECONDS
        self._reduced = backbones_of(model) if recipe.precision == "bfloat16" else []
        self._embedded = embedding_of(model) or (lambda inputs: inputs)
        # Summed on the device and read once an epoch, so that no step waits for the host.
        self._loss_sum = torch.zeros((), device=self.device)
        self._best: dict[str, Tensor] | None = None
        """With `patience`, the weights after the best epoch so far."""
        self._out_of_patience = False
        self._has_step_hook = type(model).after_step is not Model.after_step

    @precision(training=True)
    def run(
        self, validation: Split | None = None, checkpoint: Path | None = None, title: str = ""
    ) -> History:
        """Train to the end, from `checkpoint` if an earlier attempt left one there."""
        history = self.history
        resumed = checkpoint is not None and self._resume(checkpoint, title)
        with (
            fast_path(self.model),
            threads_for(self.model, self.batches.size),
            Progress(title, self.steps, self.history.step) as progress,
        ):
            self._clock = saved = time.monotonic()
            if not resumed:
                self.start()
            while history.step < self.steps and not self._out_of_patience:
                self.step()
                progress.advance()
                epoch_ended = (
                    history.step % self.batches.per_epoch == 0 or history.step == self.steps
                )
                due = time.monotonic() - saved >= self.checkpoint_seconds
                if epoch_ended or due:
                    self._stop_clock()
                    if epoch_ended:
                        self._record_epoch(validation)
                    if due and checkpoint is not None:
                        self._save(checkpoint)
                    self._clock = time.monotonic()
                    saved = self._clock if due else saved
            if self._best is not None:
                self.model.load_state_dict(self._best)
            seed_everything(derive_seed(self.seed, "after"), self.device)
            with torch.no_grad():
                self.model.eval().after_training(self.train)
            self._stop_clock()
        return history

    def start(self) -> None:
        seed_everything(derive_seed(self.seed, "before"), self.device)
        with torch.no_grad():
            self.model.eval().before_training(self.train)

    def step(self) -> None:
        """One step of the optimiser. Call it inside `fast_path(self.model)`."""
        step, model = self.history.step, self.model
        seed_everything(derive_seed(self.seed, step), self.device)
        inputs, labels = self.batches[step]
        batch = Batch(self._embedded(inputs), labels, step, steps=self._planned)
        if self.outliers:
            batch.outliers = self._embedded(self.outliers[step][0])
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.rate(step, self.batches.per_epoch)
        if not model.training:
            model.train()
        self.optimizer.zero_grad()
        with self._in_recipes_precision():
            loss = model.loss(batch)
        # Naming the parameters skips the gradient of any inputs that the loss differentiated.
        parameters = self.optimizer.param_groups[0]["params"]
        loss.backward(inputs=parameters)
        if self.recipe.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(parameters, self.recipe.max_gradient_norm)
        self.optimizer.step()
        self._loss_sum += loss.detach()
        if self._has_step_hook:
            with torch.no_grad():
                model.eval().after_step(batch)
        self.history.step += 1

    @contextmanager
    def _in_recipes_precision(self) -> Iterator[None]:
        for backbone in self._reduced:
            backbone.in_bfloat16 = True
        try:
            yield
        finally:
            for backbone in self._reduced:
                backbone.in_bfloat16 = False

    def _stop_clock(self) -> None:
        synchronize(self.device)
        self.history.seconds += time.monotonic() - self._clock

    @torch.no_grad()
    def _record_epoch(self, validation: Split | None) -> None:
        epochs_before, last = divmod(self.history.step - 1, self.batches.per_epoch)
        values: dict[str, Tensor] = {"loss": self._loss_sum / (last + 1)}
        if not math.isfinite(values["loss"]):
            raise Diverged(
                f"The loss became {values['loss']} in epoch {epochs_before + 1}. Try a lower "
                "recipe.learning_rate, or set recipe.max_gradient_norm."
            )
        self._loss_sum.zero_()
        self.model.eval()
        if validation is not None:

            def judge(rows: slice) -> Tensor:
                inputs, labels = validation.batch(rows)
                return self.model(inputs).logits.argmax(dim=1) == labels

            right = [*validation.in_batches(judge)]
            values["validation_accuracy"] = torch.cat(right).float().mean()
        values |= self.model.monitor()
        self.history.curves += [(epochs_before + 1, name, float(v)) for name, v in values.items()]
        if self.recipe.patience:
            accuracies = [x for _, name, x in self.history.curves if name == "validation_accuracy"]
            if not (since := len(accuracies) - 1 - accuracies.index(max(accuracies))):
                self._best = deepcopy(dict(self.model.state_dict()))
            self._out_of_patience = since >= self.recipe.patience

    def _save(self, checkpoint: Path) -> None:
        state = {
            "model": dict(self.model.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "history": vars(self.history),
            "loss_sum": self._loss_sum,
            "patience": [self._best, self._out_of_patience],
        }
        save_state(checkpoint, state)

    def _resume(self, checkpoint: Path, title: str) -> bool:
        if not checkpoint.exists():
            return False
        try:
            state = load_state(checkpoint)
        except Damaged:
            say(f"  {title}: the checkpoint is damaged, so training starts again")
            return False
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        vars(self.history).update(state["history"])
        self._loss_sum.copy_(state["loss_sum"])
        if self.recipe.patience:
            self._best, self._out_of_patience = state["patience"]
        say(f"  {title}: resuming at step {self.history.step} of {self.steps}")
        return True


def _optimizer(model: Model, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    # On the CPU it pays only where a step is all weights, as for a head on frozen features.
    only_head = any(backbone.frozen for backbone in backbones_of(model))
    fused = only_head if device.type == "cpu" else device.type != "mps"
    if recipe.optimizer == "adamw":
        betas = (recipe.momentum, 0.999)
        return torch.optim.AdamW(parameters, rate, betas, weight_decay=decay, fused=fused)
    optimizer = torch.optim.SGD(parameters, rate, recipe.momentum, weight_decay=decay, fused=fused)
    # The fused step needs all of these or none, but a weight may get its first gradient late.
    for parameter in parameters if fused and recipe.momentum else ():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
