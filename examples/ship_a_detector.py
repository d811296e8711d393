"""From folders of images to a decision that is served without PyTorch.

    python examples/ship_a_detector.py [OUT]

It writes the digits that come with scikit-learn as image files, so it needs no download: 0 to 5 are
the parts to classify, and the others are scrap. With your own photos, start at the commands in
`main`, and take `--backbone resnet18.a1_in1k`. It needs `pip install 'uqbench[onnx]'`.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits


def write_folders(out: Path) -> None:
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        if number < 10:
            path = out / f"incoming/digit-{digit}.png"
        else:
            path = out / (f"parts/{digit}" if digit < 6 else "scrap") / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype(np.uint8)).resize((24, 24)).save(path)
    Image.new("L", (640, 480), 12).save(out / "incoming/lens-cap.jpg")


def uqbench(arguments: str, folder: Path) -> None:
    print(f"\n$ uqbench {arguments}", flush=True)
    command = [sys.executable, "-m", "uqbench", *shlex.split(arguments)]
    subprocess.run(command, cwd=folder, check=True)


def main(out: Path) -> None:
    write_folders(out)
    methods = "--methods blend,softmax,knn --backbone mlp --epochs 10"
    uqbench(f"run --train parts --ood scrap {methods} --out report", out)
    uqbench("export report --keep 0.95 --onnx --out detector", out)
    uqbench("predict detector incoming --out decisions.csv", out)

    print("\n$ python serve.py detector incoming/*", flush=True)
    images = [path.relative_to(out) for path in sorted(out.glob("incoming/*"))]
    script = Path(__file__).resolve().with_name("serve.py")
    subprocess.run([sys.executable, script, "detector", *images], cwd=out, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "reports/example-detector"))
