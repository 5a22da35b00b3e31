"""A few points that span a space: its corners, wherever `where` has put them, and some from inside."""

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.search.space import Space, first_of_each, grid_order

MOST_POINTS = 256  # The warm-up is measured on every one of this many.
_INSIDE, _WALKS, _MOST_ROUNDS = 32, 256, 12
_STRIDES = np.geomspace(1e-7, 1, 32)


def spanning_points(space: Space) -> Floats:
    """In grid order. They depend on the space alone."""
    surveyed, count = space.survey
    if count > MOST_POINTS and space.numeric:
        rng = np.random.default_rng(0)
        headings = _headings(len(space.numeric), rng)
        corners = _walk(space, _starts(space, surveyed, headings), headings, rng)
        surveyed = np.vstack([corners[first_of_each(corners)][: MOST_POINTS - _INSIDE], surveyed[:_INSIDE]])
    points = surveyed[first_of_each(surveyed)][:MOST_POINTS]
    return points[grid_order(points)]


def _headings(axes: int, rng: np.random.Generator) -> Ints:
    """Up or down each numeric axis: all up, one against the others, and any. The slowest cell is at some end."""
    alone = 2 * np.eye(axes, dtype=np.int64) - 1
    usual = np.vstack([np.ones((axes, axes), np.int64), alone, -alone, -np.ones((1, axes), np.int64)])
    return np.vstack([np.resize(usual, (_WALKS * 3 // 4, axes)), rng.choice([-1, 1], (_WALKS // 4, axes))])


def _starts(space: Space, surveyed: Floats, headings: Ints) -> Floats:
    """Each walk's start: of its own share of the survey, the point that is already furthest its way."""
    shares = np.resize(np.arange(len(surveyed)), (len(headings), -(-len(surveyed) // len(headings))))
    columns = [space.varied.index(axis) for axis in space.numeric]
    progress = (space.to_units(surveyed)[shares][:, :, columns] * headings[:, None]).sum(axis=2)
    return surveyed[shares[np.arange(len(shares)), progress.argmax(axis=1)]]


def _walk(space: Space, points: Floats, headings: Ints, rng: np.random.Generator) -> Floats:
    """Move each point along one axis at a time, as far as is allowed, until it stops."""
    moving = np.arange(len(points))
    for _ in range(_MOST_ROUNDS):
        before = points[moving]
        for column in rng.permutation(len(space.numeric)):
            points[moving] = _furthest(
                space, points[moving], space.numeric[column], headings[moving, column], rng
            )
        if not len(moving := moving[(points[moving] != before).any(axis=1)]):
            break
    return points


def _furthest(space: Space, points: Floats, axis: int, headings: Ints, rng: np.random.Generator) -> Floats:
    scale, heading = space.scales[axis], headings[:, None]
    here, end = scale.to_units(points[:, axis])[:, None], (heading + 1) / 2
    # Fine near the point and near the axis's end, and different each time, for an axis with gaps.
    strides = heading * _STRIDES * rng.uniform(0.6, 1, (len(points), len(_STRIDES)))
    line = scale.from_units(np.hstack([end, end - strides, here + strides]))
    tries = np.repeat(points[:, None], line.shape[1] + 1, axis=1)
    tries[:, 1:, axis] = line
    allowed = space.allows(tries.reshape(-1, points.shape[1])).reshape(len(points), -1)
    progress = np.where(allowed, scale.to_units(tries[:, :, axis]) * heading, -np.inf)
    return tries[np.arange(len(points)), progress.argmax(axis=1)]
