"""The grid, and the choice of one of its cells."""

from itertools import product

from tests.plain.objectives import mean


def axes_of(params):
    def values(given):
        if isinstance(given, dict):
            return list(range(given["from"], given["to"] + 1, given["step"]))
        return given if isinstance(given, list) else [given]

    return {name: values(given) for name, given in params.items()}


def cells_of(axes, where):
    """Parameters by list positions, in grid order."""
    cells = {}
    for place in product(*(range(len(values)) for values in axes.values())):
        cell = {name: axes[name][position] for name, position in zip(axes, place, strict=True)}
        if eval(where, {}, cell):
            cells[place] = cell
    return cells


def neighbourhood_score(place, scores, axes):
    reaches = [0 if isinstance(values[0], bool | str) else 1 for values in axes.values()]
    around = product(*(range(at - reach, at + reach + 1) for at, reach in zip(place, reaches, strict=True)))
    defined = [scores[other] for other in around if scores.get(other) is not None]
    return mean(defined) if defined else None


def highest(values):
    top = max(values.values())
    return [place for place, value in values.items() if top - value <= 1e-9 * max(1, abs(top))]


def choose(scores, fills, axes, selection, taken=()):
    """The list positions of the winner, or None."""
    least = selection.get("min_fills", 1)
    allowed = [place for place, score in scores.items() if score is not None and fills[place] >= least]
    allowed = [place for place in allowed if place not in taken]
    if not allowed:
        return None
    if selection.get("pick") != "best":
        allowed = highest({place: neighbourhood_score(place, scores, axes) for place in allowed})
    return highest({place: scores[place] for place in allowed})[0]
