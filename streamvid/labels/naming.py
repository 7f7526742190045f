"""What the names of folders, files, columns and cells say about splits and classes."""

import contextlib
import copy
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from streamvid.errors import InputError

UNUSED = ""  # The split of a video that is in none.
# "eval" is no split of its own: see `SplitNames.settle`.
_WORDS = {
    word: split
    for split, words in {
        "train": "train training trainval trn",
        "val": "val valid validate validation dev devel development",
        "test": "test testing tst holdout heldout",
        "eval": "eval evaluate evaluation",
    }.items()
    for word in words.split()
}
_FILLER = "set|list|split|subset|data|dataset|video|clip|file|label|annotation|part|fold|shard|chunk|batch"
_JOINED = re.compile(rf"(?:{_FILLER})?({'|'.join(_WORDS)})(?:(?:{_FILLER})s?)*")
_GLUED = re.compile("|".join(sorted(_WORDS, key=len, reverse=True)))
_HINT = re.compile("|".join(word[:4] for word in _WORDS))
# How the names of training and held-out folders start in other languages. They only raise a doubt, and only as a pair.
_TRAIN_ABROAD = re.compile(
    "trein|entren|entra[iî]ne|apprenti|aprendi|addestr|allena|trainings|tr[äe]ning|lern|e[gğ]itim"
    "|(pe)?latih|обуч|тренир|训练|訓練|学習|トレーニング|학습|훈련|تدريب"
)
_HELD_OUT_ABROAD = re.compile(
    "test|[vw]alid|[eéa]val|prueba|prova|essai|verific|pr(ü|ue)f|do[gğ]rulama|(peng)?uji"
    "|тест|валид|провер|测试|測試|验证|驗證|検証|評価|テスト|테스트|검증|평가|اختبار"
)
MAX_SPLITS = 4  # More folders or values than this are not built like splits.
TRAIN_SHARE = 0.6  # A part with more than this share of the videos could be the training split.
_IS_FILLER = re.compile(rf"(?:{_FILLER})s?")


def words(name: str) -> list[str]:
    """The words of `kinetics_val-list2` or `TestSet`, in lower case and without numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[\W_]+out", r"\1out", spaced))


def telling_words(name: str) -> list[str]:
    """The words of a name, without those such as "set" and "videos" that any part of a dataset could have."""
    return [word for word in words(name) if not _IS_FILLER.fullmatch(word)]


def could_name_a_split(name: str) -> bool:
    """A quick test, which most names fail."""
    return _HINT.search(name.casefold()) is not None


def folded(name: str) -> str:
    """Equal for names that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def class_key(name: str) -> str:
    """Equal for spellings of one class, such as `JumpingJack` and `jumping_jack`, or `01` and `1`."""
    spaced = re.sub(r"[\s_-]+", " ", folded(name).strip())
    return re.sub(r"(?<![\d.,])0+(?=\d)|(?<=[^\W\d]) (?=\w)|(?<=\w) (?=[^\W\d])", "", spaced)


def unnumbered(name: str) -> str:
    """Equal for the names of one series, such as `cam1` and `cam2`."""
    return re.sub(r"\d+", "", name)


def built_like_splits(counts: Counter[str]) -> bool:
    """Whether names, with their numbers of videos, could be those of splits in some language.

    A numbered series, such as cameras or trials, could only if it is a flag or one name has most of the videos.
    """
    if not 1 < len(counts) <= min(MAX_SPLITS, counts.total() / 2):
        return False
    (_, first), (_, second) = counts.most_common(2)
    if second < max(2, 0.02 * counts.total()):
        return False
    return len(set(map(unnumbered, counts))) > 1 or counts.keys() == {"0", "1"} or first > TRAIN_SHARE * counts.total()


def splits_abroad(names: Collection[str]) -> tuple[str, str] | None:
    """Two of a few names that mean training and held-out data in another language, as `treino` and `teste` do."""
    if len(names) > MAX_SPLITS:
        return None
    starts = {name: [folded(name), *words(folded(name))] for name in sorted(names)}
    training = [name for name, own in starts.items() if any(map(_TRAIN_ABROAD.match, own))]
    held_out = [name for name, own in starts.items() if any(map(_HELD_OUT_ABROAD.match, own)) and name not in training]
    return (training[0], held_out[0]) if training and held_out else None


def class_order(names: Iterable[str]) -> list[str]:
    """Sorted ignoring case, which is also UCF101's official order."""
    return sorted(names, key=lambda name: (name.casefold(), name))


def class_numbers(classes: list[str], names: Sequence[str]) -> list[int]:
    """The number of each name among `classes`, to which new ones are added. Another spelling is the same class."""
    exact = {name: number for number, name in enumerate(classes)}
    alike = {class_key(name): number for name, number in reversed(exact.items())}
    taken = {exact[name] for name in names if name in exact}
    for name in names:
        if name not in exact:
            if (number := alike.get(class_key(name))) is None or number in taken:
                number = len(classes)
                classes.append(name)
            exact[name] = number
    return [exact[name] for name in names]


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


@functools.lru_cache(maxsize=1 << 12)
def _pattern(name: str) -> tuple[str, str] | None:
    """A split word in a name, even within a word as in `ucftest`, and the rest of the name."""
    whole, others = _parsed(name)
    if whole:
        return whole[0], " ".join(others)
    letters = "".join(others)
    match = _GLUED.search(letters)
    return (match[0], f"{letters[: match.start()]}*{letters[match.end() :]}") if match else None


class SplitNames:
    """Reads splits from names. `given` has the user's word on some: a split, UNUSED, or None for "names no split"."""

    def __init__(self, given: Mapping[str, str | None] | None = None) -> None:
        self._given = {folded(name).removeprefix("./").rstrip("/"): split for name, split in (given or {}).items()}
        self._unmatched = set(self._given)

    def is_given(self, name: str) -> bool:
        self._unmatched.discard(key := folded(name))
        return key in self._given

    def is_settled(self, name: str) -> bool:
        """Whether the user has given its meaning, or that of its split word: `dev` settles `dev0` and `dev1`."""
        return self.is_given(name) or any(map(self.is_given, _parsed(name)[0]))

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

    @staticmethod
    def split_words(name: str) -> tuple[str, ...]:
        """The words of a name that could stand for splits. The user may give their meaning."""
        return _parsed(name)[0]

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

    def held_out(self, name: str, siblings: Iterable[str]) -> str | None:
        """The held-out split that a name mentions. Beside `invalid`, `valid` is only an adjective."""
        split = self.within(name)
        if split is not None and words(name)[-1:] == ["valid"] and not self.is_settled(name):
            opposites = (other for other in siblings if re.fullmatch(r"(in|un|no[nt]?)valid", "".join(words(other))))
            return None if any(opposites) else split
        return None if split == "train" else split

    def twins(self, names: Iterable[str]) -> dict[str, str]:
        """The splits of names that differ from a train name only in their split word: `ucftrain` and `ucftest`."""
        alike: dict[str, dict[str, str]] = {}
        for name in names:
            if found := _pattern(name):
                word, around = found
                split = self.given(name) if self.is_given(name) else self._given.get(word, _WORDS[word])
                if split is not None and len(self.mentioned(name)) <= 1:
                    alike.setdefault(around, {})[name] = split
        pairs = (own for own in alike.values() if "train" in own.values() and len(set(own.values())) > 1)
        return {name: split for own in pairs for name, split in own.items()}

    def doubtful(self, names: Collection[str]) -> set[str]:
        """Those that say train and something that no held-out name says too, which may deny it, as in `not_train`."""
        held_out = [set(_parsed(name)[1]) for name in names if self.within(name) not in (None, "train")]
        return {
            name
            for name in names
            if self.within(name) == "train"
            and self.exactly(name) is None
            and not any(others.issuperset(_parsed(name)[1]) for others in held_out)
        }

    def among(self, names: Collection[str]) -> dict[str, str]:
        """The splits that sibling names stand for.

        A mention counts beside an exact name, or beside its like for another split: `ucf_train` and `ucf_test`.
        """
        marked = {name: split for name in names if (split := self.within(name)) is not None}
        if "train" not in marked.values():
            marked = {name: split for name, split in marked.items() if self.held_out(name, names) is not None}
        for name in self.doubtful(marked):
            del marked[name]
        alike: dict[tuple[str, ...], set[str]] = {}
        for name, split in marked.items():
            alike.setdefault(_parsed(name)[1], set()).add(split)
        if any(self.exactly(name) is not None for name in marked) or any(len(s) > 1 for s in alike.values()):
            return self.twins(names) | marked
        return self.twins(names)

    def train_twin(self, name: str, others: Iterable[str]) -> str | None:
        """The one of `others` that is for training what `name` is for a held-out split."""
        return next((other for other in sorted(others) if self.twins([other, name]).get(other) == "train"), None)

    def training_folder(self, folder: Path) -> Path | None:
        """The train folder of the same pattern that lies on disk beside a held-out one."""
        if _pattern(folder.name):
            with contextlib.suppress(OSError):
                others = (other.name for other in folder.parent.iterdir() if other.is_dir())
                if twin := self.train_twin(folder.name, others):
                    return folder.parent / twin
        return None

    def beside_train(self, folder: Path) -> str | None:
        """The held-out split that a folder on disk is, as shown by a train folder beside it."""
        train = self.training_folder(folder)
        return self.twins([train.name, folder.name])[folder.name] if train else None

    @staticmethod
    def settle(splits: list[str]) -> list[str]:
        """People call both kinds of held-out data "eval". It is `test`, unless something else is and `val` is free."""
        found = set(splits)
        meant = "val" if "test" in found and "val" not in found else "test"
        return [meant if split == "eval" else split for split in splits]
