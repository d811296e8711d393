import torch
from torch import nn
from torch.nn import functional
from uqbench.methods.rbf import RBF

from uqbench import Backbone, Batch


def test_the_centroids_follow_the_gradient_of_the_plain_loss_and_no_average():
    torch.manual_seed(0)
    method = RBF(
        length_scale=2.0,
        centroid_size=3,
        centroid_deviation=1.0,
        loss_scale=0.5,
    )
    model = method.build(Backbone(nn.Identity(), 4), 2).double()
    batch = Batch(torch.randn(40, 4, dtype=torch.float64), torch.arange(40) % 2, 0)
    assert set(dict(model.named_parameters())) == {"weights", "centroids"}

    centroids = model.centroids.detach().clone().requires_grad_()
    offsets = torch.einsum("cnd,bd->bcn", model.weights.detach(), batch.inputs) - centroids
    kernels = torch.exp(-offsets.square().mean(dim=2) / 8)
    functional.binary_cross_entropy(kernels, functional.one_hot(batch.labels).double()).backward()
    model.loss(batch).backward()
    torch.testing.assert_close(model.centroids.grad, centroids.grad)

    with torch.no_grad():
        model.after_step(batch)
    assert torch.equal(model.centroids, centroids)
