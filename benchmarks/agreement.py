"""A timing counts only if its scores are the engine's."""

import numpy as np
import pandas as pd

from benchmarks.rivals import Rivals, Scores


def check_loop(rivals: Rivals, loop: Scores, folds: pd.DataFrame) -> None:
    """Each chosen cell's score, as the engine reports it."""
    axes = [name for name, values in rivals.workload.params.items() if values[1:]]
    rows = {tuple(cell[name] for name in axes): row for row, cell in enumerate(rivals.cells)}
    own = folds if rivals.instruments[1:] else folds[folds["symbol"] == folds["symbol"].iloc[0]]
    own = own.dropna(subset=axes)  # A fold may have no cell to choose.
    assert len(own)
    chosen = [rows[cell] for cell in own[axes].itertuples(index=False, name=None)]
    np.testing.assert_allclose(loop.values[chosen, own["fold"]], own["train_score"], rtol=1e-8, atol=1e-9)


def check_peer(name: str, peer: Scores, loop: Scores, exact: bool) -> None:
    """Every sampled score. Where conventions differ, the typical one to 0.002."""
    expected = loop.values[peer.cells]
    if exact:
        np.testing.assert_allclose(peer.values, expected, rtol=1e-7, atol=1e-7, err_msg=name)
    else:
        np.testing.assert_array_less(np.nanmedian(np.abs(peer.values - expected)), 0.002, err_msg=name)
