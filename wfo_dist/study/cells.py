"""A batch of candidates, held by column so that a million of them cost no Python objects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from wfo_dist.arrays import Array, Ints

Value = bool | int | float | str
Parameters = dict[str, Value]


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell `i` gives parameter `names[j]` the value `values[j][positions[i, j]]`.

    A fixed parameter is a column with one value.
    """

    names: tuple[str, ...]
    values: tuple[Sequence[Value], ...]
    positions: Ints

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Value]]) -> "Cells":
        """Cells from one or more parameter sets that share their names."""
        names = tuple(rows[0])
        seen: list[dict[Value, int]] = [{} for _ in names]
        positions = [
            [known.setdefault(row[name], len(known)) for name, known in zip(names, seen, strict=True)]
            for row in rows
        ]
        table = np.array(positions, np.int64).reshape(len(rows), len(names))
        return cls(names, tuple(tuple(known) for known in seen), table)

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Parameters]:
        if not self.names:
            yield from ({} for _ in self.positions)
        for start in range(0, len(self), 4096):  # By column, which takes a third of the time.
            positions = self.positions[start : start + 4096].T.tolist()
            columns = [map(values.__getitem__, at) for values, at in zip(self.values, positions, strict=True)]
            yield from map(dict, map(zip, repeat(self.names), zip(*columns, strict=True)))

    def __getitem__(self, row: int) -> Parameters:
        columns = zip(self.names, self.values, self.positions[row].tolist(), strict=True)
        return {name: values[position] for name, values, position in columns}

    def take(self, rows: slice | Array) -> "Cells":
        return Cells(self.names, self.values, self.positions[rows])

    def column(self, name: str) -> Array:
        axis = self.names.index(name)
        return np.asarray(self.values[axis])[self.positions[:, axis]]

    def row_of(self, parameters: Parameters | None) -> int | None:
        if parameters is None:
            return None
        rows = np.arange(len(self))
        for name, values, positions in zip(self.names, self.values, self.positions.T, strict=True):
            rows = rows[(np.asarray(values) == parameters[name])[positions[rows]]]
        return int(rows[0]) if len(rows) else None
