"""The 1,797 handwritten digits of 8×8 pixels that come with scikit-learn."""

from typing import Any, ClassVar

import numpy as np

from uqbench import Data, Dataset


class Digits(Dataset):
    name = "digits"
    splits = ("train",)
    credit = "Alpaydin and Kaynak, through scikit-learn"
    defaults: ClassVar[dict[str, Any]] = {"test_size": 0.3, "validation_size": 0.15, "epochs": 15}

    def load(self, split: str) -> Data:
        from sklearn.datasets import load_digits  # which takes a second

        digits = load_digits()
        return Data(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target)
