"""The flag that every command that writes has."""

from typing import Annotated

import typer

Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite",
        help="Replace what is in the way, even a file that you wrote or changed, or another "
        "experiment's results.",
    ),
]
