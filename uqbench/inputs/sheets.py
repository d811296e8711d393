"""The columns of a CSV that mean the same for every kind of input."""

from uqbench.inputs import tables
from uqbench.inputs.catalogue import SPLIT_NAMES
from uqbench.inputs.reader import Reading
from uqbench.messages.errors import BadInput

# Of several names in one table, the first counts.
PATH_COLUMNS = (
    "path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "target", "category")
NO_INPUTS = ("id", "split", "group", "is_ood", *LABEL_COLUMNS)


class CsvFile:
    """A CSV with its labels, splits and groups. A kind of input takes the other columns."""

    def __init__(self, reading: Reading) -> None:
        known = [*PATH_COLUMNS, *NO_INPUTS, *filter(None, [reading.group])]
        self.table = table = tables.read_table(reading.path, reading.columns or (), known)
        self.label = next((name for name in LABEL_COLUMNS if name in table), None)
        self.group = tables.column_name(reading.group or "")
        self.classes = self.splits = None
        if reading.labelled:
            tables.require_columns(table, [self.label or "label"])
            self.classes = tables.filled(table, self.label or "label")
        if reading.labelled and "split" in table:
            cells = table["split"]
            for line, cell in cells[~cells.str.lower().isin(list(SPLIT_NAMES))].items():
                raise BadInput(
                    f"{reading.path}, line {line}: the split is {cell!r}, not train, val or test."
                )
            self.splits = [SPLIT_NAMES[cell.lower()] for cell in cells]
        self.groups = tables.filled(table, self.group) if self.group in table else None
