"""DUE's model. It is apart from due.py so that GPyTorch is imported only when DUE runs."""

import math

import gpytorch
import torch
from torch import Tensor
from torch.nn import functional

from uqbench import Backbone, Batch, Model, Outputs, Split

TRAINING_SAMPLES = 10
LEAST_VARIANCE = 1e-6  # as in GPyTorch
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

    def in_training(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The means and deviations of `self(features)`, which waits for the device ten times.

        They are NaN if the kernel cannot be factored.
        """
        strategy, (mean, root) = self.variational_strategy, self.posterior()
        points, jitter = strategy.inducing_points, strategy.jitter_val
        kernels = self.covariance.forward(points, torch.cat([points, features]))
        own, across = kernels.double().split([len(points), len(features)], dim=2)
        identity = torch.eye(len(points), dtype=own.dtype, device=own.device)
        factor, failed = torch.linalg.cholesky_ex(own.add(identity, alpha=jitter))
        weights = torch.linalg.solve_triangular(factor, across, upper=False).to(features.dtype)
        means = self.mean.constant + (mean[:, None] @ weights)[:, 0].T
        changes = ((root.mT @ weights).square() - weights.square()).sum(dim=1).T
        variances = (self.covariance.outputscale + jitter + changes).clamp_min(LEAST_VARIANCE)
        return means.masked_fill(failed.bool(), math.nan), variances.sqrt()

    def posterior(self) -> tuple[Tensor, Tensor]:
        """The mean and the Cholesky factor of q, where the prior is a standard normal."""
        own = self.variational_strategy._variational_distribution
        return own.variational_mean, own.chol_variational_covar.tril()

    def divergence(self) -> Tensor:
        """KL(q ‖ prior), summed over the classes."""
        mean, root = self.posterior()
        volume = root.diagonal(dim1=1, dim2=2).square().log().sum()
        return (mean.square().sum() + root.square().sum() - volume - mean.numel()) / 2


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
        parts = map(self.processes.in_training, self.backbone(batch.inputs).split(self.rows))
        means, deviations = map(torch.cat, zip(*parts, strict=True))
        noise = torch.randn(*means.shape, TRAINING_SAMPLES, device=means.device)
        logits = means[:, :, None] + deviations[:, :, None] * noise
        fit = functional.cross_entropy(logits, batch.labels[:, None].expand(-1, TRAINING_SAMPLES))
        return fit + self.processes.divergence() / self.training_count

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
        self.processes(points)  # whose first call starts q at the prior
