"""The helpers that compare instruments, against pandas and plain loops."""

import numpy as np
import pandas as pd
import pytest

from wfo_dist.strategies.portfolios.cross_section import CrossSection, ranking

RNG = np.random.default_rng(0)
BARS, SYMBOLS = 300, [f"S{number:03}" for number in range(130)]
# Ties, values that differ in their last bit, both zeros, and gaps.
VALUES = RNG.choice(
    [-2.0, -0.0, 0.0, 1.0, np.nextafter(1, 2), np.nextafter(-2, 0), np.nan], (BARS, len(SYMBOLS))
)
VALUES = np.where(RNG.random(VALUES.shape) < 0.5, VALUES, RNG.normal(size=VALUES.shape))
MARKET = CrossSection()
MARKET.symbols, MARKET.live, MARKET._periods = (
    SYMBOLS,
    RNG.random(VALUES.shape) < 0.8,
    np.arange(BARS) % 3 == 0,
)
MARKET._sector_of = {symbol: "abc"[number % 3] for number, symbol in enumerate(SYMBOLS)}
MARKET.live[0] = False
FRAME = pd.DataFrame(np.where(MARKET.live, VALUES, np.nan), columns=SYMBOLS)


def by_group(within):
    return FRAME.T.groupby(MARKET._sector_of if within else dict.fromkeys(SYMBOLS, 0))


@pytest.mark.parametrize(
    "within", [None, "sector", np.tile(np.arange(130) % 3, (BARS, 1))], ids=["all", "sector", "codes"]
)
def test_ranks_and_scores_equal_pandas(within):
    groups = by_group(within is not None)
    highest, lowest = (groups.rank(method="first", ascending=order).T for order in (False, True))
    np.testing.assert_array_equal(MARKET.rank(VALUES, within=within), highest)
    np.testing.assert_array_equal(MARKET.rank(VALUES, ascending=True, within=within), lowest)
    np.testing.assert_array_equal(MARKET.top(VALUES, 25, within=within), highest <= 25)
    np.testing.assert_array_equal(MARKET.bottom(VALUES, 25, within=within), lowest <= 25)
    tenth = np.ceil(groups.transform("count").T / 10)
    np.testing.assert_array_equal(MARKET.top(VALUES, fraction=0.1, within=within), highest <= tenth)
    centred = FRAME - groups.transform("mean").T
    np.testing.assert_allclose(MARKET.demean(VALUES, within=within), centred, atol=1e-13)
    np.testing.assert_allclose(
        MARKET.zscore(VALUES, within=within), centred / groups.transform("std").T, atol=1e-13
    )


def test_a_name_stays_until_it_falls_below_the_lower_rank():
    held, found = set(), MARKET.top(VALUES, 10, keep=40)
    for bar, ranks in FRAME.rank(axis=1, method="first", ascending=False).iterrows():
        kept = {symbol for symbol in held if ranks[symbol] <= 40}
        chosen = kept | set(ranks.drop(list(kept)).dropna().nsmallest(10 - len(kept)).index)
        assert set(FRAME.columns[found[bar]]) == chosen
        held = chosen if bar % 3 == 0 else held


def test_weights_add_up_and_a_cap_passes_on_what_it_takes():
    weights = MARKET.normalise(VALUES)
    np.testing.assert_allclose(weights, FRAME.div(FRAME.abs().sum(axis=1), axis=0).fillna(0))
    capped = MARKET.cap(weights, 0.017)
    for side in (1, -1):
        for before, after in zip(
            np.maximum(side * weights[1:], 0), np.maximum(side * capped[1:], 0), strict=True
        ):
            assert after.sum() == pytest.approx(min(before.sum(), 0.017 * np.count_nonzero(before)))
            scale = (after / np.where(before > 0, before, np.inf)).max()
            np.testing.assert_allclose(after, np.minimum(before * scale, 0.017))
    np.testing.assert_allclose(MARKET.equal_weights(MARKET.top(VALUES, 4))[1:].max(axis=1), 0.25)


@pytest.mark.parametrize("spread", [1, 1e-14, 0])
def test_a_ranking_that_stops_early_has_the_same_leaders(spread):
    rng = np.random.default_rng(0)
    values, live = (
        1 + spread * rng.normal(size=(50, 40)),
        rng.random((50, 40)) < np.linspace(0, 1, 50)[:, None],
    )
    found = ranking(values, live, True, 5)
    for own, held, order, count in zip(values, live, *found, strict=True):
        expected = sorted(np.flatnonzero(held), key=lambda place, own=own: -own[place])
        assert list(order[: min(count, 5)]) == expected[:5]
