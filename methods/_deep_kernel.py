"""DUE's model. It is apart from due.py so that GPyTorch is imported only when DUE runs."""

import math

import gpytorch
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor
from torch.nn import functional

from uqbench import Backbone, Batch, Model, Outputs, Split

TRAINING_SAMPLES = 10
STARTING_INPUTS = 1000  # whose features place the inducing points
ENTRIES = 2**24  # GPyTorch copies the features for each class, so it gets this many at a time


class GaussianProcesses(gpytorch.models.ApproximateGP):
    """One for each class, with its own mean, length scale and variance."""

    def __init__(self, points: Tensor, classes: int, kernel: str) -> None:
        each = {"batch_shape": torch.Size([classes])}
        posterior = gpytorch.variational.CholeskyVariationalDistribution(len(points), **each)
        super().__init__(gpytorch.variational.VariationalStrategy(self, points, posterior))
        kernels, smoothness = gpytorch.kernels, {"1/2": 0.5, "3/2": 1.5, "5/2": 2.5}
        if kernel.startswith("matern"):
            base = kernels.MaternKernel(smoothness[kernel.removeprefix("matern-")], **each)
        else:
            base = kernels.RBFKernel(**each) if kernel == "rbf" else kernels.RQKernel(**each)
        self.mean = gpytorch.means.ConstantMean(**each)
        self.covariance = kernels.ScaleKernel(base, **each)

    def forward(self, features: Tensor) -> gpytorch.distributions.MultivariateNormal:
        prior = self.mean(features), self.covariance(features)
        return gpytorch.distributions.MultivariateNormal(*prior)


class DeepKernelNetwork(Model):
    """Its logits are the posterior means."""

    training_count: Tensor  # N

    def __init__(
        self, backbone: Backbone, classes: int, points: int, kernel: str, variance: float
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.processes = GaussianProcesses(torch.randn(points, backbone.width), classes, kernel)
        self.processes.covariance.outputscale = variance
        self.register_buffer("training_count", torch.ones(()))
        self.rows = max(16, ENTRIES // (classes * max(points, backbone.width)))

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, self.marginals(features)[0])

    def marginals(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the deviation of each logit: (batch, classes)."""
        parts = (self.processes(rows) for rows in features.split(self.rows))
        means, deviations = zip(*((part.mean.T, part.stddev.T) for part in parts), strict=True)
        return torch.cat(means), torch.cat(deviations)

    def loss(self, batch: Batch) -> Tensor:
        strategy = self.processes.variational_strategy
        try:
            means, deviations = self.marginals(self.backbone(batch.inputs))
        except (NanError, NotPSDError):
            return strategy.inducing_points.sum() * math.nan  # so it is reported as divergence
        noise = torch.randn(*means.shape, TRAINING_SAMPLES, device=means.device)
        logits = means[:, :, None] + deviations[:, :, None] * noise
        fit = functional.cross_entropy(logits, batch.labels[:, None].expand(-1, TRAINING_SAMPLES))
        return fit + strategy.kl_divergence().sum() / self.training_count

    def before_training(self, train: Split) -> None:
        from sklearn.cluster import MiniBatchKMeans  # which takes a second

        points = self.processes.variational_strategy.inducing_points
        count = max(len(points), min(len(train), STARTING_INPUTS))
        chosen = torch.randperm(max(count, len(train)))[:count] % len(train)
        self.backbone.train()  # since BatchNorm has no running statistics yet
        batches = chosen.tensor_split(math.ceil(count / 100))
        features = torch.cat([self.backbone(train.take(rows)[0]) for rows in batches])
        clusters = MiniBatchKMeans(len(points), n_init=3, random_state=0).fit(features.cpu())
        points.copy_(torch.from_numpy(clusters.cluster_centers_))
        distance = torch.pdist(features.cpu()).mean().clamp_min(1e-3)
        self.processes.covariance.base_kernel.lengthscale = float(distance)
        self.training_count.fill_(len(train))
