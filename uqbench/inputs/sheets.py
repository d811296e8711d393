"""The columns of a table that mean the same for every kind of input."""

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.catalogue import SPLIT_NAMES
from uqbench.inputs.label_faults import gaps
from uqbench.inputs.prose import informative, is_prose
from uqbench.inputs.reader import Reading
from uqbench.messages.errors import BadInput, unknown

PATH_COLUMNS = (
    "path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "target", "category")
NO_INPUTS = ("id", "split", "group", "is_ood", *LABEL_COLUMNS)
_MOST_LINES = 100


class CsvFile:
    """A table with its labels, splits and groups. A kind of input takes the other columns."""

    def __init__(self, reading: Reading) -> None:
        known = [*PATH_COLUMNS, *NO_INPUTS, "text"]
        known += filter(None, [reading.group, reading.label, reading.text])
        if reading.frame is None:
            table = tables.read_table(reading.path, reading.columns or (), known)
        else:
            table = tables.from_frame(reading.frame, str(reading.path), reading.columns or ())
        self.rows, self.notes = np.arange(1, len(table) + 1), list[str]()
        self.group = tables.column_name(reading.group or "")
        self.table = table = self._without_ignored(table, reading)
        self.label = tables.column_name(reading.label or _label_column(table, reading.labelled))
        if reading.labelled and not (reading.label or self.label in table):
            self._label_beside_texts(reading)
        self.classes = self.splits = None
        if reading.labelled:
            self._leave_out_unlabelled(reading)
            table, self.classes = self.table, self.table[self.label].tolist()
        if reading.labelled and "split" in table:
            cells = table["split"]
            for line, cell in cells[~cells.str.lower().isin(list(SPLIT_NAMES))].items():
                raise BadInput(
                    f"{reading.path}, line {line}: the split is {cell!r}, not train, val or test."
                )
            self.splits = [SPLIT_NAMES[cell.lower()] for cell in cells]
        self.groups = tables.filled(table, self.group) if self.group in table else None

    @property
    def ids(self) -> list[str]:
        table = self.table
        named = "id" in table and table["id"].is_unique and (table["id"] != "").all()
        return table["id"].tolist() if named else [*map(str, self.rows)]

    def _without_ignored(self, table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
        """Only the training data must have them. They may still name or group the rows."""
        ignored = [*dict.fromkeys(map(tables.column_name, reading.ignore))]
        for key, name in (("label", reading.label), ("text", reading.text)):
            if name and tables.column_name(name) in ignored:
                raise BadInput(f"The column {name!r} is named by both `{key}` and `ignore`.")
        if (
            ignored
            and (reading.labelled or reading.partly)
            and not (reading.expected or reading.columns)
        ):
            for name in (name for name in ignored if name not in table):
                raise unknown(f"column of {reading.path} to ignore:", name, list(table.columns))
            listed = tables.some(ignored, len(ignored))
            self.notes.append(f"{reading.path.name}: ignored {listed}, as asked.")
        dropped = [name for name in ignored if name in table and name not in ("id", self.group)]
        return table.drop(columns=dropped) if dropped else table

    def _label_beside_texts(self, reading: Reading) -> None:
        """Of two columns, the one without the texts can only hold the classes."""
        table, text = self.table, tables.column_name(reading.text or "")
        names = informative(table, [x for x in table if x not in (*NO_INPUTS, self.group)])
        rest = [x for x in names if (x != text if text in names else not is_prose(x, table[x]))]
        if (len(names), len(rest)) == (2, 1) and table[rest[0]].nunique() <= len(table) / 2:
            self.label = rest[0]
            self.notes.append(f"{reading.path.name}: the classes are the column {self.label!r}.")

    def _leave_out_unlabelled(self, reading: Reading) -> None:
        table, name = self.table, reading.path.name
        if self.label not in table:
            raise BadInput(
                f"{reading.path} has no column {self.label!r}. Its columns are "
                f"{tables.some(list(table.columns))}. Name that of the classes with --label."
            )
        cells = table[self.label]
        missing = cells.isin(gaps(cells.unique(), reading.classes)).to_numpy(bool)
        if reading.partly and missing.all():
            raise BadInput(
                f"No row of {reading.path} has a label. For a first batch, leave out --train."
            )
        lines = [f"line {line}: {_no_label(self.label, x)}" for line, x in cells[missing].items()]
        if lines and reading.partly:
            lines = [f"{len(lines):,} rows that have no label yet."]
        elif lines and (missing.all() or not reading.skip_bad):
            raise BadInput(
                f"{reading.path}, " + "\n  ".join(lines[:_MOST_LINES])
                + f"\n{len(lines):,} of its rows have no label. Label them, or pass --skip-bad to "
                "go on without them. If that is a class, list it in --classes."
            )  # fmt: skip
        self.notes += [f"{name}: skipped {line}" for line in lines]
        self.table, self.rows = table[~missing] if lines else table, self.rows[~missing]


def _no_label(column: str, cell: str) -> str:
    fault = f"holds {cell!r}, which is a missing label" if cell else "is empty"
    return f"the column {column!r} {fault}."


def _label_column(table: pd.DataFrame, labelled: bool) -> str:
    first, *others = [name for name in LABEL_COLUMNS if name in table] or ["label"]
    for other in others if labelled and first != "label" else ():
        # A column of names beside one of their numbers says the same.
        if {table[first].nunique(), table[other].nunique()} != {len(table.groupby([first, other]))}:
            raise BadInput(
                f"{table.attrs['path']} has both a column {first!r} and a column {other!r}. Name "
                f"that of the classes with `label`, as in --label {first}."
            )
    return first
