"""Labels that would pass for a class, but are a gap or a slip of the finger."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from string import ascii_uppercase

_GAPS = {"", "nan", "n/a", "#n/a", "<na>", "#value!", "#ref!", "\\n"}
_GAPS_AMONG_NUMBERS = {"na", "?", "-", "--", ".", "none", "null", "missing", "unknown", "nil"}
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?(e[+-]?[0-9]+)?|true|false", re.IGNORECASE)
_CODE, _VERDICTS = re.compile(r"[A-Z]{2,5}"), {"OK", "NOK", "NG", "YES", "NO", "PASS", "FAIL"}
_MOST_SLIPS, _TIMES_AS_COMMON = 5, 20
_SHORTEST = 3  # letters. Case or one letter is all that tells `a` from `A`, or `US` from `UK`.


def gaps(labels: Collection[str], listed: Collection[str]) -> set[str]:
    """Of these distinct labels, those that say that there is none, and are not `listed`."""
    doubtful = {label for label in labels if label.lower() in _GAPS | _GAPS_AMONG_NUMBERS}
    others = {*labels} - doubtful
    among_numbers = bool(others) and all(map(_NUMBER.fullmatch, others))

    def is_gap(label: str) -> bool:
        if among_numbers or label.lower() in _GAPS:
            return True
        if label in ("NA", "NULL"):  # as R and SQL write it, unless it is a code like the others
            return not any(map(_CODE.fullmatch, others - _VERDICTS))
        return label == "?" and all(each[:1].isalnum() for each in others)

    return {label for label in doubtful - {*listed} if is_gap(label)}


def slips(counts: Mapping[str, int], listed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each label that is likely to be a more common one misspelt, with that one."""
    plain: dict[str, str] = {}
    near: dict[str, str] = {}
    for label in sorted(counts, key=counts.__getitem__, reverse=True):
        word, count = _plain(label), counts[label]
        likely = plain.setdefault(word, label)
        if likely == label and count <= _MOST_SLIPS:
            keys = _typed(word, alone=count == 1 and not label.isupper())
            found = (near.get(key, label) for key in keys)
            common = (each for each in found if counts[each] >= _TIMES_AS_COMMON * count)
            likely = next(common, label)
            # Capitals at the end name a subclass, as in `Stage IIIA`.
            stem = label.rstrip(ascii_uppercase)
            likely = label if stem and stem == likely.rstrip(ascii_uppercase) else likely
        rare = count <= _MOST_SLIPS and counts[likely] >= _TIMES_AS_COMMON * count
        if likely != label and label not in listed and len(likely) + rare >= _SHORTEST:
            yield label, likely
        if count >= _TIMES_AS_COMMON:
            for key in _meant(word):
                near.setdefault(key, label)


def _plain(label: str) -> str:
    folded = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"[\s_]+", " ", folded).strip(' ,;:*"').rstrip(".")


def _letters(word: str) -> Iterator[int]:
    """The places where a slip is likelier than another class, as `type b` or `model 2` is."""
    for run in re.finditer(rf"[^\W\d]{{{_SHORTEST},}}", word):
        yield from range(*run.span())


def _meant(word: str) -> Iterator[str]:
    """The word, without each letter, and with a wildcard for each."""
    yield word
    for at in _letters(word):
        yield from (f"-{word[:at]}{word[at + 1 :]}", f"{word[:at]}\0{word[at + 1 :]}")


def _typed(word: str, alone: bool) -> Iterator[str]:
    """Those of `_meant` that one slip would have made this from."""
    yield f"-{word}"
    for at in _letters(word):
        before, after = word[:at], word[at + 1 :]
        yield from (before + after, before + after[:1] + word[at] + after[1:])
        if alone or len(word) >= 5:  # a few of `bat` are a class beside `cat`
            yield f"{before}\0{after}"
