"""A batch's fields, which are read when they are first asked for."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.data.fields import unknown
from streamvid.data.values import objects, typed

_EXACT_IN_FLOAT32 = 2**24


class Source(Protocol):
    @property
    def names(self) -> list[str]: ...

    def values(self, name: str, places: NDArray[np.int64]) -> NDArray[Any]: ...


class Records:
    """A source that is given each sample's fields, and reads them when one is first asked for."""

    def __init__(self, records: Iterable[dict[str, Any]]) -> None:
        self._unread = records

    @functools.cached_property
    def _records(self) -> list[dict[str, Any]]:
        return list(self._unread)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for record in self._records for name in record))

    def values(self, name: str, places: NDArray[np.int64]) -> NDArray[Any]:
        if name not in self.names:
            raise unknown("field", name, self.names)
        return typed(objects([record.get(name) for record in self._records]))[places]


class Fields(Mapping[str, Any]):
    """Numbers are a tensor, with NaN for a missing one. Anything else is a list, with None."""

    def __init__(self, known: Any = (), source: Source | None = None, places: Any = (), device: Any = "cpu") -> None:
        self._known, self._source, self._places, self._device = dict(known), source, places, torch.device(device)

    def __getitem__(self, name: str) -> Any:
        if not (isinstance(name, str) and name in self._known):
            if self._source is None:
                raise unknown("field", name, self._known)
            values = self._source.values(name, np.asarray(self._places))
            if values.dtype == np.float64 and not (np.abs(values[np.isfinite(values)]) > _EXACT_IN_FLOAT32).any():
                values = values.astype(np.float32)
            self._known[name] = values.tolist() if values.dtype == object else upload(values, self._device)
        return self._known[name]

    def __contains__(self, name: Any) -> bool:
        return name in list(iter(self))

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*(self._source.names if self._source else ()), *self._known]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return f"Fields({', '.join(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._source, Records):  # A member that is not valid must fail only those who ask for it.
            return Fields, (self._known, self._source, self._places, self._device)
        return Fields, (dict(self),)

    def of_rows(self, rows: list[int]) -> "Fields":
        return Fields((), self._source, [self._places[row] for row in rows] if self._source else (), self._device)

    def to(self, device: torch.device) -> "Fields":
        known = {name: value.to(device) if isinstance(value, Tensor) else value for name, value in self._known.items()}
        return Fields(known, self._source, self._places, device)
