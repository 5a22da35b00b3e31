"""Room for the schemes that keep several sums of a portfolio's returns for each cell.

Every share of the cells computes each member's indicators again, which would cost more than the accounts
if they had only the memory of a plain portfolio.
"""

from dataclasses import replace

from wfo_dist.engine.grid_walk import GridWalk
from wfo_dist.engine.procedure import Work
from wfo_dist.engine.scoring import PORTFOLIO_BYTES, shares

_TIMES_THE_ROOM = 3


def wide_shares(cells: int, returns: int) -> list[slice]:
    return shares(cells, -(-returns // _TIMES_THE_ROOM))


class PoolingWalk(GridWalk):
    def plan(self, workers: int, probe_seconds: float) -> Work:
        work, is_portfolio = super().plan(workers, probe_seconds), self.subjects[0].is_portfolio
        return replace(
            work, peak_bytes=work.peak_bytes + is_portfolio * (_TIMES_THE_ROOM - 1) * PORTFOLIO_BYTES
        )
