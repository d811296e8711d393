"""DUE: deterministic uncertainty estimation, a sparse Gaussian process on a deep kernel.

Each class's logit z_c is a Gaussian process over the features of a network with bounded layers.
The processes share M learnt inducing points. Everything is trained together on the variational
bound, for N training inputs:

    −E_q[log softmax(z)_y] + KL(q ‖ prior) / N

The inducing points start at k-means centres of the untrained features, and the length scale at
their mean distance. The expectations are sampled here, and not by GPyTorch's `SoftmaxLikelihood`,
which transposes a batch that has as many inputs as there are classes. The authors' dropout
belongs to their Wide ResNet, and is left out. Batch normalisation keeps the network's own momentum,
usually 0.1. Theirs is 0.01, whose running statistics need some hundreds of steps to catch up.

It is skipped without GPyTorch (`pip install ".[due]"`).
"""

import math
import warnings
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt

from uqbench import Backbone, Method, Model, Prediction, Query, entropy, log_probabilities

from ._spectral import bound_layers, without_shortcuts


class DUE(Method):
    """The entropy of E_q[softmax(z)], for a Gaussian process z on a network with bounded layers."""

    name = "due"
    paper = "van Amersfoort et al. 2021, arXiv:2102.11409"
    lacks = ("logits", "last_layer")
    requires = ("gpytorch",)
    scoring_options = ("samples",)

    spectral_bound: PositiveFloat = 3.0
    """The largest spectral norm of a layer, batch normalisation included."""
    inducing_points: PositiveInt | None = None
    """The number of inducing points, M. The authors take one for each class, and so does the
    default, within 10 to 128."""
    kernel: Literal["rbf", "matern-1/2", "matern-3/2", "matern-5/2", "rational-quadratic"] = "rbf"
    """The kernel of the Gaussian processes."""
    prior_variance: PositiveFloat = 0.69
    """The logits' initial variance, which is then learnt. After a short training the probabilities
    are underconfident: a larger value improves the NLL, and may cost AUROC."""
    samples: Annotated[int, Field(ge=1, le=100_000)] = 256
    """The number of draws of the logits for a prediction. All inputs share them, whereas the
    authors draw 32 for each input."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        # Importing GPyTorch takes a second, and warns of its own use of torch.jit.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from ._deep_kernel import DeepKernelNetwork

        bound_layers(backbone, self.spectral_bound, batch_norm=True)
        points = self.inducing_points or min(max(classes, 10), 128)
        return DeepKernelNetwork(backbone, classes, points, self.kernel, self.prior_variance)

    def predict(self, query: Query) -> Prediction:
        network: Any = self.models[0]
        means, deviations = network.marginals(query.outputs().features)
        # Drawn on the CPU, so that every device gets the same. Opposite pairs favour no class.
        noise = torch.randn(math.ceil(self.samples / 2), 1, means.shape[1])
        noise = torch.cat([noise, -noise])[: self.samples].to(means.device, non_blocking=True)
        sums, aleatoric = [], means.new_zeros(len(means)).double()
        for part in noise.split(16):
            drawn = log_probabilities(means + deviations * part)
            sums.append(drawn.logsumexp(dim=0))
            aleatoric = aleatoric + entropy(drawn).sum(dim=0) / self.samples
        logs = log_probabilities(torch.stack(sums).logsumexp(dim=0))
        total = entropy(logs)
        return Prediction(logs, total, aleatoric=aleatoric, epistemic=total - aleatoric)

    def departures(self) -> list[str]:
        return super().departures() + without_shortcuts(self.trained_backbone)
