"""From a table of requests to an assistant that knows which ones are out of its scope.

    python examples/route_requests.py [OUT]

It writes the requests for ten of CLINC150's intents (Larson et al. 2019) as a table. With your own,
start at the commands in `main`. It needs `pip install 'uqbench[text,onnx]'`, and downloads the data
(2 MB) and the encoder (90 MB) once.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from uqbench.datasets.intents import CLINC150, OutOfScope  # type: ignore[import-not-found]

INTENTS = [
    "balance", "bill_due", "credit_score", "freeze_account", "order_checks", "pay_bill",
    "pin_change", "report_lost_card", "routing", "transfer",
]  # fmt: skip
INCOMING = [
    "How much is left in my savings?",
    "I can't find my Visa anywhere, I think it was stolen",
    "Who painted the Mona Lisa?",
    "",
]


def write_tables(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    data = CLINC150().load("train")
    table = pd.DataFrame({"text": data.inputs, "intent": np.array(data.class_names)[data.labels]})
    table[table["intent"].isin(INTENTS)].to_csv(out / "intents.csv", index=False)
    for name, texts in ("chatter", OutOfScope().load("train").inputs), ("incoming", INCOMING):
        pd.DataFrame({"text": texts}).to_csv(out / f"{name}.csv", index=False)


def main(out: Path) -> None:
    write_tables(out)
    for line in (
        "uqbench run --train intents.csv --ood chatter.csv --out report",
        "uqbench export report --keep 0.95 --onnx --out detector",
        "uqbench predict detector incoming.csv --out decisions.csv",
    ):
        print(f"\n$ {line}", flush=True)
        subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=out, check=True)

    print("\n$ python serve_text.py detector < texts.txt", flush=True)
    command = [sys.executable, str(Path(__file__).resolve().with_name("serve_text.py")), "detector"]
    subprocess.run(command, input="\n".join([*INCOMING, ""]), text=True, cwd=out, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "reports/example-requests"))
