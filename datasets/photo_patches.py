"""Square patches of the two photographs that come with scikit-learn, at 8×8 pixels."""

import numpy as np
from PIL import Image

from uqbench import Data, Dataset

COUNT = 2000  # of each photograph
SIDE = 8
SMALLEST, LARGEST = 16, 192  # a patch's side in the photograph


class PhotoPatches(Dataset):
    """Outliers for `digits` that need no download. Patches overlap, so there is one split."""

    name = "photo-patches"
    splits = ("train",)
    credit = "Photographs by danielbuechele and vultilion (Flickr, CC BY 2.0), through scikit-learn"

    def load(self, split: str) -> Data:
        from sklearn.datasets import load_sample_images  # which takes a second

        generator, patches = np.random.RandomState(0), []
        for pixels in load_sample_images().images:
            photograph = Image.fromarray(pixels)
            for side in generator.randint(SMALLEST, LARGEST + 1, COUNT):
                left, top = (generator.randint(size - side + 1) for size in photograph.size)
                box = (left, top, left + side, top + side)
                patches.append(photograph.resize((SIDE, SIDE), Image.Resampling.BOX, box))
        return Data(np.stack([np.asarray(patch) for patch in patches]))
