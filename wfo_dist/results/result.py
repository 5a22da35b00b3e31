"""What a run gives back, and how it is kept."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from wfo_dist.documents import as_json
from wfo_dist.schemas import NextTarget, Summary

if TYPE_CHECKING:
    import pandas as pd

_ROW_GROUP = 1 << 17  # The writer holds a whole group in memory.
_WRITTEN_AT_ONCE = 4 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`tables` has "oos", "folds", "surface", "trades" and others in Arrow; the properties give them in pandas."""

    summary: Summary  # The figures, the verdict and the evidence, as in `summary.json`.
    tables: Mapping[str, pa.Table]  # Every table in Arrow, by its name.
    next: dict[str, NextTarget]  # What to hold in the coming session, by symbol, as in `next.json`.
    coming: Mapping[str, Any] = field(default_factory=dict)  # Internal: each leg's `Coming`, by symbol

    @cached_property
    def oos(self) -> "pd.Series":
        """The out-of-sample returns, by session."""
        return self._frame("oos").set_index("session")["return"]

    @cached_property
    def folds(self) -> "pd.DataFrame":
        """Each instrument's choice in each fold."""
        return self._frame("folds")

    @cached_property
    def top_cells(self) -> "pd.DataFrame":
        """Each cell that was traded in each fold. There are several under `selection.top`."""
        if "top_cells" in self.tables:
            return self._frame("top_cells")
        traded = self.folds.dropna(subset="train_score").assign(top_rank=1)
        return traded[["symbol", "fold", "top_rank", *self.summary["settings"]["params"], "train_score"]]

    @cached_property
    def surface(self) -> "pd.DataFrame":
        """Each cell's training scores in each fold."""
        return self._frame("surface")

    @cached_property
    def trades(self) -> "pd.DataFrame":
        """Every fill."""
        return self._frame("trades")

    @cached_property
    def round_trips(self) -> "pd.DataFrame":
        """Each holding, from its entry to its exit."""
        return self._frame("round_trips")

    @cached_property
    def positions(self) -> "pd.DataFrame":
        """The weights held at each session's close."""
        return self._frame("positions")

    def __repr__(self) -> str:
        oos = self.summary["oos"]
        return f"<Result {self.summary['name']!r}: {oos['sessions']} sessions, Sharpe {oos['sharpe']}>"

    def files(self) -> dict[str, bytes]:
        """The contents of the result's data files, by name."""
        documents = {"next.json": self.next, "summary.json": self.summary}
        return self._table_files() | {name: as_json(each).encode() for name, each in documents.items()}

    def _table_files(self) -> dict[str, bytes]:
        from pyarrow import parquet

        # Arrow's own pool would take fresh pages for this, where the run has just freed enough.
        pool = pa.system_memory_pool()
        files, options = {}, {"write_statistics": False, "memory_pool": pool}
        for name, table in self.tables.items():
            sink = io.BytesIO()  # Unlike Arrow's buffer, it gives up its bytes without a copy.
            repeating = [each.name for each in table.schema if not pa.types.is_floating(each.type)]
            # Each write to a Python file waits for the GIL, which the report holds while it is drawn.
            buffered = pa.BufferedOutputStream(pa.PythonFile(sink, "w"), _WRITTEN_AT_ONCE, pool)
            parquet.write_table(table, buffered, _ROW_GROUP, use_dictionary=repeating, **options)
            buffered.detach()
            files[f"{name}.parquet"] = sink.getvalue()
        return files

    def _frame(self, name: str) -> "pd.DataFrame":
        return self.tables[name].to_pandas(date_as_object=False)
