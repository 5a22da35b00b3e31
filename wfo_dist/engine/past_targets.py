"""Each instrument's targets up to its latest choice, so that a night evaluates one cell and not one a fold.

cache/targets/<study>   every instrument's, as runs of one value. It is replaced whenever one of them changes
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import ONE_DAY, Array, Floats, Ints
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.validation.split import Choice

_VERSION = 1
_MOST_RUNS = 20_000_000  # In a study, since they pass through the driver.


class Past(NamedTuple):
    key: str
    lengths: Ints
    values: Floats

    def targets(self, legs: int) -> Floats:
        return np.repeat(self.values, self.lengths).reshape(legs, -1)


def past_key(
    loaded: LoadedInstrument, choices: Sequence[Choice], bounds: Sequence[int], latest: Array
) -> str:
    """`latest` is what the last choice wants on the earlier bars today.

    Should a later bar change even its last bit, the past is computed again, as it would be on an empty store.
    """
    member, end = loaded.member, choices[-1].split.testing[0]
    fitted_on = [
        (loaded.bar(c.split.training[0]), loaded.bar(c.split.training[1]))
        for c in choices
        if loaded.job.strategy.is_fitted
    ]
    return digest(
        member.symbol,
        member.entry.with_hashes(loaded.job.store).fingerprint(loaded.job.panel.days[end] - ONE_DAY),
        repr([(choice.cells, choice.split.number) for choice in choices]),
        bounds,
        fitted_on and (fitted_on, member.live[:end]),
        latest.astype(float),
    )


def condensed(job: Job, key: str, targets: Floats) -> Past | None:
    flat = targets.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    if not len(flat) or len(starts) * len(job.members) > _MOST_RUNS:
        return None
    return Past(key, np.diff(starts, append=len(flat)), flat[starts])


def load_pasts(job: Job) -> dict[str, Past]:
    if (stored := job.store.get_arrays(_key(job))) is None:
        return {}
    arrays, meta = stored
    edges = np.cumsum(meta["runs"])[:-1]
    columns = (np.split(arrays[name], edges) for name in ("lengths", "values"))
    return dict(zip(meta["symbols"], map(Past, meta["keys"], *columns), strict=True))


def save_pasts(job: Job, pasts: Mapping[str, Past]) -> None:
    keys, lengths, values = zip(*pasts.values(), strict=True)
    job.store.put_arrays(
        _key(job),
        {"lengths": np.concatenate(lengths), "values": np.concatenate(values)},
        {"symbols": list(pasts), "keys": keys, "runs": list(map(len, values))},
    )


def _key(job: Job) -> str:
    return f"cache/targets/{digest(_VERSION, identity.scoring_key(job), job.study.name)}"
