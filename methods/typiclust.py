"""TypiClust: typical inputs, one from each cluster."""

import heapq
import warnings

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from uqbench import Pool, Selector

# With these limits, time grows linearly with the pool.
MOST_COMPARED = 4096  # inputs of one cluster
MOST_SEEDED = 15_000  # inputs that k-means++ draws its seeds from
MOST_STEPS = 30  # of k-means


class TypiClust(Selector):
    """The densest input of each large cluster that has no label yet.

    k-means puts all inputs into as many clusters as there will be labels. Each choice goes to the
    largest of the clusters with the fewest labels, and takes its most typical input: the one with
    the least mean distance to its nearest neighbours there. Of a cluster with over 4,096 inputs,
    a random 4,096 are compared. It is meant for few labels, and works with none.
    """

    name = "typiclust"
    paper = "Hacohen et al. 2022, arXiv:2202.02794"
    chooses_without_labels = True

    neighbours: PositiveInt = 20
    """The number of nearest neighbours that typicality is measured by, K."""
    most_clusters: PositiveInt = 500
    """The largest number of clusters. Past it, a cluster gets several labels."""
    least_size: PositiveInt = 5
    """A cluster with fewer inputs is chosen from only when the others are used up."""

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        labelled = len(pool.labelled_features)
        features = torch.cat([pool.features, *[pool.labelled_features] * bool(labelled)])
        clusters = clustered(features.numpy(), min(labelled + count, self.most_clusters))
        sizes = np.bincount(clusters)
        labels = np.bincount(clusters[len(pool) :], minlength=len(sizes))
        queue = [
            (sizes[at] < self.least_size, labels[at], -sizes[at], at)
            for at in np.flatnonzero(sizes > labels).tolist()
        ]
        heapq.heapify(queue)
        ranked: dict[int, list[int]] = {}
        chosen: list[int] = []
        while len(chosen) < count:
            small, has, size, at = heapq.heappop(queue)
            if at not in ranked:
                members = self.by_typicality(features, np.flatnonzero(clusters == at))
                ranked[at] = members[members < len(pool)][::-1].tolist()
            chosen.append(ranked[at].pop())
            if ranked[at]:
                heapq.heappush(queue, (small, has + 1, size, at))
        return torch.tensor(chosen)

    def by_typicality(self, features: Tensor, members: np.ndarray) -> np.ndarray:
        """A cluster's inputs, the most typical first. The pool comes in random order."""
        compared, rest = members[:MOST_COMPARED], members[MOST_COMPARED:]
        own = features[compared].double()
        nearest = torch.cdist(own, own).topk(min(self.neighbours + 1, len(own)), largest=False)
        return np.concatenate(
            [compared[nearest.values.sum(dim=1).argsort(stable=True).numpy()], rest]
        )

    def departures(self) -> list[str]:
        if self.on_frozen_backbone:
            return []
        return ["It clusters the classifier's features, and not those of self-supervised training."]


def clustered(features: np.ndarray, count: int) -> np.ndarray:
    """Each input's cluster."""
    from sklearn.cluster import KMeans, kmeans_plusplus  # which takes a second
    from sklearn.exceptions import ConvergenceWarning

    # Given float32, scikit-learn would convert it again for each seed.
    seeds, _ = kmeans_plusplus(features[: max(MOST_SEEDED, count)].astype(np.float64), count)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of fewer distinct inputs than that
        # A tolerance would take a copy of the features, as would leaving their last bits alone.
        means = KMeans(count, init=seeds, n_init=1, max_iter=MOST_STEPS, tol=0, copy_x=False)
        return means.fit_predict(features)
