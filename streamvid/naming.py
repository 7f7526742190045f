"""What the names of folders, files, columns and cells say about splits and classes."""

import contextlib
import copy
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from streamvid.errors import InputError

UNUSED = ""  # The split of a video that is in none.
# "eval" is no split of its own: see `SplitNames.settle`.
_WORDS = {
    word: split
    for split, words in {
        "train": "train training trainval",
        "val": "val valid validate validation dev devel development",
        "test": "test testing holdout heldout",
        "eval": "eval evaluate evaluation",
    }.items()
    for word in words.split()
}
_FILLER = "set|list|split|subset|data|dataset|video|clip|file|label|annotation|part|fold|shard|chunk|batch"
_JOINED = re.compile(rf"(?:{_FILLER})?({'|'.join(_WORDS)})(?:(?:{_FILLER})s?)*")
_IS_FILLER = re.compile(rf"(?:{_FILLER})s?")


def words(name: str) -> list[str]:
    """The words of `kinetics_val-list2` or `TestSet`, in lower case and without numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[\W_]+out", r"\1out", spaced))


def telling_words(name: str) -> list[str]:
    """The words of a name, without those such as "set" and "videos" that any part of a dataset could have."""
    return [word for word in words(name) if not _IS_FILLER.fullmatch(word)]


def folded(name: str) -> str:
    """Equal for names that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def class_key(name: str) -> str:
    """Equal for spellings of one class, such as `Jumping Jack` and `jumping_jack`."""
    return re.sub(r"[\s_-]+", " ", folded(name).strip())


def class_order(names: Iterable[str]) -> list[str]:
    """Sorted ignoring case, which is also UCF101's official order."""
    return sorted(names, key=lambda name: (name.casefold(), name))


def class_spellings(uses: Mapping[tuple[str, str], str], policy: str | None = None) -> dict[str, str]:
    """The class that each name stands for. `uses` maps (scope, name) to its place, for messages.

    Spellings from different scopes, such as two split folders or two lists, are one class, named by the first.
    Within one scope they may be meant apart, so they are refused unless `policy` is "merge" or "keep".
    """
    first: dict[str, str] = {}
    in_scope: dict[tuple[str, str], tuple[str, str]] = {}
    classes = {}
    for (scope, written), place in uses.items():
        name = unicodedata.normalize("NFC", written)
        key = name if policy == "keep" else class_key(name)
        other, other_place = in_scope.setdefault((scope, key), (name, place))
        if other != name and policy is None:
            raise InputError(
                f"{place}: is {name!r} the class {other!r} of {other_place}? "
                "Spell them alike, or pack with --spellings merge or --spellings keep."
            )
        classes[written] = first.setdefault(key, name)
    return classes


@functools.lru_cache(maxsize=1 << 12)
def _parsed(name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A name's split words, and its other telling words."""
    matches = {word: _JOINED.fullmatch(word) for word in telling_words(name)}
    return tuple(m[1] for m in matches.values() if m), tuple(word for word, m in matches.items() if not m)


class SplitNames:
    """Reads splits from names. `given` has the user's word on some: a split, UNUSED, or None for "names no split"."""

    def __init__(self, given: Mapping[str, str | None] | None = None) -> None:
        self._given = {folded(name).removeprefix("./").rstrip("/"): split for name, split in (given or {}).items()}
        self._unmatched = set(self._given)

    def is_given(self, name: str) -> bool:
        self._unmatched.discard(key := folded(name))
        return key in self._given

    def unmatched(self) -> list[str]:
        """The given names that nothing has had so far."""
        return sorted(self._unmatched - _WORDS.keys())

    def given(self, name: str) -> str | None:
        return self._given.get(folded(name))

    def without(self, names: Iterable[str]) -> "SplitNames":
        """These rules, with `names` known to be no splits unless the user said that they are."""
        other = copy.copy(self)
        other._given = {**dict.fromkeys(map(folded, names)), **self._given}
        return other

    def mentioned(self, name: str) -> set[str]:
        """The splits that a name mentions among other words, as `kinetics_val_list` does."""
        found = {self._given.get(word, _WORDS[word]) for word in _parsed(name)[0]}
        return {split for split in ({self.given(name)} if self.is_given(name) else found) if split is not None}

    def within(self, name: str) -> str | None:
        """The one split that a name mentions. One that mentions several, but not train, is held out too."""
        found = self.mentioned(name)
        if len(found) > 1 and "train" not in found:
            return "test"
        return found.pop() if len(found) == 1 else None

    def exactly(self, name: str) -> str | None:
        """The split that a name stands for and nothing else, as `TestSet` does and `test_tube` does not."""
        return self.within(name) if self.is_given(name) or not _parsed(name)[1] else None

    def among(self, names: Collection[str]) -> dict[str, str]:
        """The splits that sibling names stand for.

        A mention counts beside an exact name, or beside its like for another split: `ucf_train` and `ucf_test`.
        """
        marked = {name: split for name in names if (split := self.within(name)) is not None}
        alike: dict[tuple[str, ...], set[str]] = {}
        for name, split in marked.items():
            alike.setdefault(_parsed(name)[1], set()).add(split)
        if any(self.exactly(name) is not None for name in marked) or any(len(s) > 1 for s in alike.values()):
            return marked
        return {}

    def beside_train(self, folder: Path) -> str | None:
        """The held-out split that a folder on disk is, as shown by a train folder of the same pattern beside it."""
        if (split := self.within(folder.name)) in (None, "train"):
            return None
        with contextlib.suppress(OSError):
            for other in folder.parent.iterdir():
                is_twin = self.within(other.name) == "train" and _parsed(other.name)[1] == _parsed(folder.name)[1]
                if is_twin and other.is_dir():
                    return split
        return None

    @staticmethod
    def settle(splits: list[str]) -> list[str]:
        """People call both kinds of held-out data "eval". It is `test`, unless something else is and `val` is free."""
        found = set(splits)
        meant = "val" if "test" in found and "val" not in found else "test"
        return [meant if split == "eval" else split for split in splits]
