from uqbench import PostHoc


class Spread(PostHoc):
    name = "spread"

    power: float = 2.0

    def fit(self, train):
        self.centre = train.features.mean(dim=0)

    def uncertainty(self, outputs):
        return (outputs.features - self.centre).norm(dim=1, p=self.power)
