"""All use of the Optuna project: TPE from Rustuna, its Rust engine, and studies that Optuna opens."""

from collections.abc import Sequence

import numpy as np

from wfo_dist.arrays import Floats


def tpe_version() -> str:
    """Another release may suggest other points."""
    from importlib.metadata import version

    return version("rustuna")


def suggest(ranked: Floats, choices: Sequence[int], count: int, seed: int) -> Floats:
    """TPE's next points in the unit cube, given earlier ones with the best first.

    An axis with a number of `choices` has that many equal parts, in no order. With 0 it is continuous.
    """
    import rustuna
    from rustuna.distributions import CategoricalDistribution, FloatDistribution

    axes = {f"x{axis:04}": list(range(parts)) for axis, parts in enumerate(choices)}
    distributions = {
        name: CategoricalDistribution([*parts]) if parts else FloatDistribution(0.0, 1.0)
        for name, parts in axes.items()
    }
    columns = [
        (column * parts).astype(int).tolist() if parts else column.tolist()
        for column, parts in zip(ranked.T, choices, strict=True)
    ]
    study = rustuna.create_study(sampler=rustuna.samplers.TPESampler(seed=seed), direction="minimize")
    for rank, point in enumerate(zip(*columns, strict=True)):
        values = dict(zip(axes, point, strict=True))
        study.add_trial(rustuna.create_trial(value=rank, params=values, distributions=distributions))
    suggested = [
        [
            (trial.suggest_categorical(name, parts) + 0.5) / len(parts)  # type: ignore[operator, arg-type]
            if parts
            else trial.suggest_float(name, 0.0, 1.0)
            for name, parts in axes.items()
        ]
        for trial in (study.ask() for _ in range(count))
    ]
    return np.array(suggested).round(9)  # The last bits come from the system's own `exp` and `log`.
