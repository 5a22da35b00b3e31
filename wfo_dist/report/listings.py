"""The ledger, revalidations and their history as plain text, which suits a log."""

from collections.abc import Iterator, Mapping
from typing import Any

from wfo_dist.errors import some
from wfo_dist.report.terminal import layout, store_rows
from wfo_dist.report.wording import count, duration, number, percent
from wfo_dist.schemas import LedgerListing, ListedSpecification

_RESTATED = {
    "rescaled": "{symbol} rescaled by {factor:.6g}",
    "corrected": "{symbol} corrected from {since}",
    "unknown": "{symbol} changed",
    "reread": "{symbol} is read differently since the upgrade",
}
_MEMBERS = {"added": "Added", "removed": "Removed", "ended": "No longer live"}


def describe_trials(listing: LedgerListing, uri: str) -> str:
    parts = [
        layout(
            f"{group['strategy']}: trials {group['trials']:,}, specifications {len(group['specifications']):,}",
            (row for specification in group["specifications"] for row in _specification_rows(specification)),
        ).rstrip()
        for group in listing["strategies"]
    ]
    counted, specifications = listing["trials"], listing["specifications"]["global"]
    outside = f" ({counted['declared']:,} declared)" if counted["declared"] else ""
    total = f"Global trial count in {uri}: trials {counted['global']:,}{outside}, specifications {specifications:,}"
    rows = [
        (declared["recorded"][:10], f"Declared {declared['trials']:,} {declared['note']}")
        for declared in listing["declarations"]
    ]
    for look in listing["holdout_looks"]:
        period = f"{look['first_session']} to {look['last_session']}{', forced' if look['follows'] else ''}"
        outcome = f"Sharpe {number(look['sharpe'])}, {look['verdict']}" if look["verdict"] else "unfinished"
        rows.append(
            (look["recorded"][:10], f"Holdout look {look['number']}: {look['name']}, {period}: {outcome}")
        )
    return "\n\n".join([*parts, layout(total, rows).rstrip()])


def _specification_rows(specification: ListedSpecification) -> Iterator[tuple[str, str]]:
    """Its outcome, and beneath that how it differs from the one before."""
    outcome = "unfinished"
    if specification["sessions"] is not None:
        outcome = f"Sharpe {number(specification['sharpe'])}, {specification['verdict'] or 'a variation'}"
    period = f"{specification['first_session']} to {specification['last_session']}"
    yield specification["recorded"][:10], f"{specification['name']}, {period}: {outcome}"
    yield from (("", f"  {change}") for change in specification["changes"])
    if specification["reason"]:
        yield "", f"  ({specification['reason']})"


def describe_night(night: Mapping[str, Any]) -> str:
    if night["error"]:
        title = layout(f"{night['name']}: BROKEN, with status {night['exit_status']}", _webhook(night))
        return title.rstrip()
    work, changes = night["work"], night["changes"]
    was = f" (was {changes['verdict']['from']})" if changes and changes["verdict"] else ""
    rows = [
        *(("ALERT", alert["message"]) for alert in night["alerts"]),
        ("Verdict", f"{night['verdict']}{was}; {_figures(night['oos'])}"),
        ("New sessions", some([f"{day} {value:+.2%}" for day, value in night["returns"].items()]) or "none"),
        *(_change_rows(changes) if changes else [("Changes", "no earlier run has this name")]),
        *([("Late", some(night["late"]))] if night["late"] else []),
        ("To hold", f"on {night['session']}: {_holdings(night['targets'])}"),
        ("Work", f"{count(work['computed'], 'unit')} computed; {duration(work['cpu_seconds'])} of CPU time"),
        *store_rows(work),
        *_webhook(night),
    ]
    again = " again" if night["repeat"] else ""
    title = (
        f"{night['name']}: run {night['number']}{again}, on {night['as_of']}, data to {night['last_session']}"
    )
    return layout(title, rows)


def describe_runs(listing: Mapping[str, Any]) -> str:
    studies: dict[str, list[tuple[str, str]]] = {}
    for run in listing["runs"]:
        rows = studies.setdefault(run["name"], [])
        when = f"{run['started'][:16].replace('T', ' ')} UTC, data to {run['last_session']}"
        sharpe = number(run["oos"] and run["oos"]["sharpe"])
        rows.append((f"{run['number']} {run['command']}", f"{when}: {run['verdict']}, Sharpe {sharpe}"))
        rows += [("", f"ALERT {alert['message']}") for alert in run["alerts"]]
        rows += [
            ("Note", f"Runs up to {run['number']} are shown as they were. {mended['note']}")
            for mended in listing["mended"]
            if (mended["name"], mended["through"]) == (run["name"], run["number"])
        ]
    return "\n\n".join(layout(name, rows) for name, rows in studies.items()) or "The store has no runs."


def _change_rows(changes: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if changes["specification"]:
        yield "Specification", f"changed, in {', '.join(changes['settings']) or 'its symbols or its code'}"
    for label in ("parameters", "targets"):
        if moves := changes[label]:
            listed = [
                f"{symbol} {_shown(move['from'])} > {_shown(move['to'])}" for symbol, move in moves.items()
            ]
            yield label.capitalize(), some(listed)
    yield from ((label, some(changes[name])) for name, label in _MEMBERS.items() if changes[name])
    restated = changes["restated"]
    if told := [
        _RESTATED[how["kind"]].format(symbol=s, **how)
        for s, how in restated.items()
        if how["kind"] in _RESTATED
    ]:
        yield "Restated", some(told)
    if moved := [symbol for symbol, how in restated.items() if how["kind"] not in _RESTATED]:
        yield "Start moved", some(moved)
    if revised := changes["figures"]:
        yield "Past sessions", f"were {_figures(revised['from'], 4)}; now {_figures(revised['to'], 4)}"
    if mended := changes.get("mended"):  # A repeated night may be one that an earlier release recorded.
        yield "Upgrade", "wfo_dist has been mended since the last run. One or more of these moved the result:"
        yield from (("", f"- {words}") for words in mended)


def _webhook(night: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [("Webhook", night["webhook"])] if "webhook" in night else []


def _figures(oos: Mapping[str, Any] | None, decimals: int = 2) -> str:
    if oos is None:
        return "none"
    return (
        f"Sharpe {number(oos['sharpe'], decimals)}, return {percent(oos['total_return'], decimals - 1)}, "
        f"drawdown {percent(oos['max_drawdown'], decimals - 1)}"
    )


def _holdings(targets: Mapping[str, Any]) -> str:
    held = [f"{symbol} {_shown(target)}" for symbol, target in targets.items() if target]
    unknown = sum(target is None for target in targets.values())
    return (some(held) or "nothing") + (f"; no target for {unknown:,}" if unknown else "")


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    if isinstance(value, Mapping):
        return f"({' '.join(f'{name}={_shown(item)}' for name, item in value.items())})"
    return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
