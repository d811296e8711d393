"""Text files of `path label` lines, and the folders in which OpenOOD keeps them."""

import re
from collections import Counter
from pathlib import Path

from uqbench.inputs.catalogue import MAX_CLASSES, Catalogue, groups_from_names
from uqbench.inputs.images.files import IMAGE_SUFFIXES, ImageFiles
from uqbench.inputs.reader import Reading
from uqbench.messages.errors import BadInput, DataUnavailable
from uqbench.store.cache import stamp

MAX_BYTES = 2**30
OPENOOD_LISTS = "benchmark_imglist"
_OPENOOD_IMAGES = ("images_classic", "images_largescale")
_PROBED_FILES = 50

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# The image's suffix ends the path, so that both the path and the label may hold spaces.
_LINE = re.compile(rf'"?(.+(?:{_SUFFIX}))"?(?:[\s,;]+"?(.*?)"?)?', re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*)?")
# A bounding box after a class's name, as in Tiny ImageNet.
_BOX = re.compile(r"^([^\W\d][^\t,;]*)(?:[\t,;][0-9]+(?:\.[0-9]*)?){4}$")
_SEVERAL_LABELS = re.compile(r"\t|^[+-]?[0-9]+[\s,;]+[+-]?[0-9]")


def open_list(kind: type, reading: Reading) -> ImageFiles:
    path = reading.path.absolute()
    openood = path.parent.parent.name == OPENOOD_LISTS
    root = reading.root or (path.parents[2] if openood else path.parent)
    name, lists = None, {"train": path}
    if openood and (named := re.fullmatch("(train|val|test)_(.+)", path.stem)):
        role, name = named.groups()
        if role == "train" and reading.labelled:
            lists["validation"] = path.with_stem(f"val_{name}")
            lists["test"] = path.with_stem(f"test_{name}")
        name += ":validation" if role == "val" else ""
    places, labels, splits, files, lines = [], [], [], [], []
    for split, file in lists.items():
        if not file.exists():
            raise DataUnavailable(f"{path.name} needs its {split} split in {file}.")
        listed, classes, numbers = _read(file, reading.labelled)
        folder = _image_folder(file, root, listed, openood)
        files += [folder / place for place in listed]
        places += listed
        labels += classes
        lines += numbers
        splits += [split] * len(listed)
    notes: list[str] = []
    groups = groups_from_names(reading, places, notes)
    ids = _distinct(places, path, notes)
    catalogue = Catalogue(ids, labels or None, splits, groups, _numbered(labels, path), lines)
    reader = ImageFiles(kind, reading, catalogue, files, notes, name)
    reader.is_published = reader.reads_cut_short = openood
    return reader


def _read(file: Path, labelled: bool) -> tuple[list[str], list[str], list[int]]:
    """The paths, any labels that are wanted, and their lines. Whole numbers get one spelling."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise BadInput(f"{file} is larger than the limit of {MAX_BYTES >> 30} GB for a list.")
        text = file.read_text("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise BadInput(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise BadInput(f"Cannot read {file}: {error.strerror}.") from error
    places, labels, lines = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        # Joined files have a byte order mark in the middle, and DOS ends a file with Ctrl-Z.
        line = line.strip("\ufeff\x1a").strip()
        if not line or line.startswith("# "):
            continue
        match = _LINE.fullmatch(line)
        label = _BOX.sub(r"\1", (match and match[2]) or "").strip()
        if not match or (labelled and (not label or _SEVERAL_LABELS.search(label))):
            raise BadInput(
                f"{file}, line {number}: {line[:200]!r} is not an image's path and one label, "
                "as in 'cats/0001.png 3'."
            )
        places.append(match[1].replace("\\", "/").removeprefix("./"))
        lines.append(number)
        if not labelled:
            continue
        if (whole := _WHOLE_NUMBER.fullmatch(label)) and int(whole[1]) < 0:
            raise BadInput(
                f"{file}, line {number}: the label {label} marks an OoD image, but this list is "
                "read as labelled data. Name it under `ood`, or remove such lines."
            )
        labels.append(str(int(whole[1])) if whole else label)
    if not places:
        raise BadInput(f"{file} lists no images.")
    return places, labels, lines


def _image_folder(file: Path, root: Path, places: list[str], openood: bool) -> Path:
    """The folder in which most of a sample of the paths exist."""
    folders = [root, *(root / name for name in (*_OPENOOD_IMAGES, "images"))]
    sample = places[:: 1 + len(places) // _PROBED_FILES]
    found = {folder: sum(bool(stamp(folder / place)) for place in sample) for folder in folders}
    if found[best := max(folders, key=found.__getitem__)]:
        return best
    wanted = " or ".join(
        str(folder / places[0]) for folder in (folders[1:-1] if openood else [root])
    )
    raise DataUnavailable(
        f"The images of {file} are missing. The first goes in {wanted}. If they are elsewhere, "
        "name the folder that the paths start from with --root."
    )


def _distinct(places: list[str], file: Path, notes: list[str]) -> list[str]:
    """Ids. An image that is listed twice counts twice, as it does in OpenOOD."""
    seen: Counter[str] = Counter()
    ids = []
    for place in places:
        seen[place] += 1
        ids.append(place if seen[place] == 1 else f"{place} ({seen[place]})")
    if repeats := len(places) - len(seen):
        example = seen.most_common(1)[0][0]
        notes.append(f"{file.name}: {repeats:,} lines repeat an image, such as {example!r}.")
    return ids


def _numbered(labels: list[str], file: Path) -> list[str] | None:
    """If the labels are numbers, all the classes from 0 up: a checkpoint goes by position."""
    distinct = set(labels)
    if not distinct or not all(map(_WHOLE_NUMBER.fullmatch, distinct)):
        return None
    if (largest := max(map(int, distinct))) >= MAX_CLASSES:
        raise BadInput(
            f"{file} has the label {largest}. Numbers are positions among the classes, of which "
            f"there may be {MAX_CLASSES:,}. Number them from 0, or use names."
        )
    return [str(position) for position in range(largest + 1)]
