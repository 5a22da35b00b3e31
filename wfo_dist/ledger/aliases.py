"""Keeping a recorded identity when an upgrade or the data, and not the user, has changed what goes into it.

Identities hold defaults that are judged from the data, which a mend or a shorter download can change. A few
kinds of object also hash differently in each version of Python or scikit-learn. An alias says that a digest stands
for an earlier one.
"""

from collections.abc import Callable, Mapping
from typing import Any

from wfo_dist.ledger import records
from wfo_dist.ledger.identity import Defaults, record_name, with_events
from wfo_dist.ledger.records import DEFINITIONS, Record
from wfo_dist.store import Store

_ALIASES = "ledger/aliases/"
# Whether release 0.2.0 can have filled in `old` where today's fills in `new`. It did not record which
# settings it had filled in, and a value that the user wrote makes a specification of its own.
_WAS_FILLED_IN: dict[str, Callable[[Any, Any], bool]] = {
    "data.sessions_per_year": lambda old, new: old in (12, 52, 252, 365) and {old, new} != {252, 365},
    "validation.warmup": lambda old, new: old <= 1.25 * new + 1,  # Friday nights may join Mondays.
    "validation.purge": lambda old, new: 0 not in (old, new),
}
JUDGED = _WAS_FILLED_IN.keys()


def find(store: Store, identity: str) -> str | None:
    found = records.find(store, _ALIASES + record_name(identity))
    return found["same_as"] if found else None


def record(store: Store, aliases: Mapping[str, str]) -> None:
    """The first alias of a digest stands."""
    for identity, same_as in aliases.items():
        records.append(store, _ALIASES + record_name(identity), {"identity": identity, "same_as": same_as})


def of_remedies(specification: str, remedies: Mapping[str, Any]) -> dict[str, str]:
    """The alias which says that a refused specification goes on with these settings, and with no others."""
    return {record_name([specification, "remedies"]): record_name(sorted(remedies.items()))}


def has_remedies(store: Store, specification: str, remedies: Mapping[str, Any]) -> bool | None:
    """Whether it has gone on with these settings. None if it has gone on with none yet."""
    ((name, own),) = of_remedies(specification, remedies).items()
    return None if (found := find(store, name)) is None else found == own


def continued_code(store: Store, code: str, portable: str | None) -> str:
    """The digest that this code was first recorded under, in whichever version of Python."""
    return (portable and find(store, portable)) or code


def continued_specification(
    store: Store, code: str, judged: Defaults, identify: Callable[[Defaults], str]
) -> str:
    """A study's identity: its own, unless it was recorded with other values of its defaults.

    `judged` has today's values of those that are judged from the data. `identify` hashes the study with some
    of them replaced.
    """
    own = identify({})
    if alias := find(store, own):
        return alias
    hashed, earlier = {"{}": own}, []
    for definition in records.read_all(store, DEFINITIONS):
        if definition["code"] != code:
            continue
        values = _other_values(definition, judged)
        if (spelt := repr(values)) not in hashed:
            hashed[spelt] = identify(values)
        edition = definition["settings"]["validation"].get("events_edition")
        if definition["identity"] == (with_events(hashed[spelt], edition) if edition else hashed[spelt]):
            earlier.append(hashed[spelt])
    return own if own in earlier or not earlier else earlier[0]


def _other_values(definition: Record, judged: Defaults) -> dict[str, Any]:
    """Of the defaults that were filled in otherwise when it was recorded."""
    found = {}
    for name in sorted(judged.keys() & _WAS_FILLED_IN.keys()):
        table, key = name.split(".")
        old, new = definition["settings"][table].get(key), judged[name]
        if old != new and (
            name in definition["filled"] if "filled" in definition else _WAS_FILLED_IN[name](old, new)
        ):
            found[name] = old
    return found
