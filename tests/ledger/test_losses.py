"""No lost, damaged or copied record passes in silence, whichever release wrote it."""

import json
import shutil

import pytest

import wfo_dist
from tests.studies import wfo
from tests.upgrade import research
from wfo_dist.ledger.identity import record_name
from wfo_dist.store import DamageError, Store
from wfo_dist.store.folder import Folder

RIVAL = research.HELD_BACK | {"execution": {"cost_bps": 6}}


@pytest.fixture
def old(tmp_path):
    """As release 0.2.0 left it, without a journal."""
    research.deliver(tmp_path, research.RECORDED_SESSIONS)
    return shutil.copytree(research.RECORDED / "store", tmp_path / "store")


@pytest.fixture
def journalled(old):
    wfo_dist.trials(old)
    Store(old).prune()
    return old


@pytest.fixture(params=["old", "journalled"])
def store(request):
    return request.getfixturevalue(request.param)


def check(store, option="--verify"):
    done = wfo("store", option, "--store", store, "--json")
    return done.status, json.loads(done.out)


def files(store, pattern):
    return sorted(str(path.relative_to(store)) for path in store.glob(pattern))


def history_of(name):
    return f"runs/{record_name(name)}"


def night(store, sessions):
    today = research.deliver(store.parent, sessions)
    study = research.named(store.parent, "alone", research.NIGHTLY["alone"])
    return wfo_dist.revalidate(study, store=store, as_of=today, ray="off").document


def test_a_sound_store_passes_and_is_left_as_it_was(store):
    before = Store(store).entries()
    status, found = check(store)
    assert (status, found["checked"]) == (0, len(before))
    assert found["lost"] == found["damaged"] == found["stray"] == []
    assert Store(store).entries() == before


def test_a_mistyped_store_does_not_pass(tmp_path):
    assert wfo("store", "--verify", "--store", tmp_path / "nowhere").status == 2


def test_every_deleted_or_altered_object_is_named(journalled):
    keys = [key for key in Store(journalled).list() if not key.startswith(("journal/", "cache/"))]
    last_of_each_kind = {
        key.rpartition("/")[0] if key.startswith(("l", "h")) else "runs": key for key in keys
    }
    assert len(last_of_each_kind) == 10
    for key in last_of_each_kind.values():
        content = (journalled / key).read_bytes()
        (journalled / key).write_bytes(content[:9] + b"!" + content[10:])
        status, found = check(journalled)
        assert (status, found["damaged"], found["lost"]) == (1, [key], [])
        (journalled / key).unlink()
        status, found = check(journalled)
        assert (status, found["damaged"]) == (1, []) and key in found["lost"]
        (journalled / key).write_bytes(content)


def test_a_deleted_file_of_trials_stops_the_count(store):
    for key in files(store, "ledger/trials/*"):
        # Without a journal nothing shows the loss of these two, since other files count the same trials.
        if '"E"]' in (store / key).read_text() and not (store / "journal").exists():
            continue
        (store / key).rename(store / "aside")
        with pytest.raises(DamageError, match=r"has lost .*ledger/trials/"):
            wfo_dist.trials(store)
        assert check(store)[0] == 1
        (store / "aside").rename(store / key)


def test_two_listings_that_each_miss_another_record_are_no_loss(journalled, monkeypatch):
    """As when each overlaps a write."""
    missed, listing = files(journalled, "ledger/specifications/*")[:2], Store.list

    def racing(store, folder, **options):
        hidden = missed.pop() if folder == "ledger/" and missed else None
        return [key for key in listing(store, folder, **options) if key != hidden]

    before = wfo_dist.trials(journalled)
    monkeypatch.setattr(Store, "list", racing)
    assert wfo_dist.trials(journalled) == before and not missed


def test_a_deleted_specification_stops_the_count(store):
    key = files(store, "ledger/specifications/*")[0]
    (store / key).unlink()
    done = wfo("trials", "--store", store)
    assert done.status == 1 and key in done.err


def test_repair_puts_back_what_the_journal_has(journalled):
    before = wfo_dist.trials(journalled)
    for folder in ("ledger/trials", "ledger/specifications", "ledger/cells", "holdout/looks"):
        shutil.rmtree(journalled / folder)
    (journalled / files(journalled, "ledger/outcomes/*")[0]).write_text("")
    status, found = check(journalled, "--repair")
    assert status == 0 and all(key.startswith("ledger/cells/") for key in found["written_off"])
    assert check(journalled)[0] == 0
    assert wfo_dist.trials(journalled) == before


@pytest.mark.parametrize("lost", ["holdout/looks/00000001", "holdout"])
def test_a_deleted_look_never_frees_its_period_or_lends_its_result(lost, store, tmp_path):
    if lost == "holdout":
        wfo_dist.trials(store)
        shutil.rmtree(store / lost)
    else:
        (store / lost).unlink()
    for study in (RIVAL, research.HELD_BACK):
        with pytest.raises(DamageError, match="has lost holdout/looks/00000001"):
            wfo_dist.holdout(research.named(tmp_path, "next", study), store=store, ray="off")


def test_a_look_that_is_written_off_keeps_its_number(old, tmp_path):
    (old / "holdout/looks/00000001").unlink()
    assert check(old, "--repair")[1]["written_off"] == ["holdout/looks/00000001"]
    summary = wfo_dist.holdout(research.named(tmp_path, "rival", RIVAL), store=old, ray="off").summary
    assert (summary["name"], summary["holdout"]["number"]) == ("rival", 2)


def test_a_deleted_holdout_result_is_not_computed_again_unasked(journalled, tmp_path):
    (journalled / "holdout/results/00000001").unlink()
    with pytest.raises(DamageError, match="has lost holdout/results/00000001"):
        wfo_dist.holdout(research.named(tmp_path, "held", research.HELD_BACK), store=journalled, ray="off")


@pytest.mark.parametrize("number", [1, 2, 4])
def test_a_run_missing_from_a_history_stops_it_until_written_off(number, old):
    assert night(old, 401)["number"] == 4
    key = f"{history_of('alone')}/{number:08d}"
    (old / key).unlink()
    Store(old).prune()
    done = wfo("runs", "alone", "--store", old)
    assert done.status == 1 and key in done.err
    assert key in night(old, 402)["error"]
    assert len(wfo_dist.runs("together", old)["runs"]) == 3

    assert check(old, "--repair")[1]["written_off"] == [key]
    assert night(old, 402)["number"] == 5
    assert [run["number"] for run in wfo_dist.runs("alone", old)["runs"]] == sorted(
        {1, 2, 3, 4, 5} - {number}
    )


def test_copies_of_records_count_for_nothing(store):
    wfo("trials", "--declare", 10, "--store", store)
    before = wfo_dist.trials(store), wfo_dist.runs("alone", store)
    originals = [key for key in Store(store).list() if not key.startswith("cache/")]
    for key in originals:
        shutil.copy(store / key, store / f"{key}.bak")
    shutil.copy(
        store / files(store, "ledger/specifications/*")[0], store / "ledger/specifications" / ("0" * 32)
    )
    shutil.copy(store / "holdout/looks/00000001", store / "holdout/looks/00000002")
    assert (wfo_dist.trials(store), wfo_dist.runs("alone", store)) == before
    status, found = check(store)
    assert (status, len(found["stray"])) == (0, len(originals) + 2)


def test_losing_the_journal_loses_no_record(journalled):
    wfo("trials", "--declare", 10, "--store", journalled)
    before = wfo_dist.trials(journalled)
    Store(journalled).prune()
    (journalled / "journal/00000001").unlink()
    assert wfo_dist.trials(journalled) == before
    assert check(journalled)[1]["lost"] == ["journal/00000001"]


def test_a_store_that_cannot_be_written_still_shows_its_records(old, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    expected = json.loads((research.RECORDED / "expected.json").read_text())
    monkeypatch.setattr(Folder, "draft", refuse)
    assert wfo_dist.trials(old)["trials"] == expected["trials"]["trials"]
    assert len(wfo_dist.runs("alone", old)["runs"]) == 3
    assert check(old)[0] == 0
