"""What a scheduler meets: broken studies, half-written files, repeats, overlaps and a webhook."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
from pydantic import SecretStr

import wfo_dist
from tests.bars import intraday_bars, market
from tests.nightly.desk import Desk, kinds
from tests.s3 import bucket, moto
from tests.studies import small_study, wfo, write_study
from wfo_dist.api import saving
from wfo_dist.ledger import series
from wfo_dist.nightly import night, webhook
from wfo_dist.nightly.history import History
from wfo_dist.store import Store

__all__ = ["bucket", "moto"]


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path, market(3, 520))
    assert desk.deliver(500).night()["exit_status"] == 0
    return desk


def test_broken_studies_do_not_stop_the_rest(desk, monkeypatch):
    lost = write_study(desk.folder / "lost.toml", small_study(data={"path": "nowhere"}))
    twin = desk.folder / "twin.toml"
    twin.write_text(f'name = "Trend"\n{desk.study.read_text()}')
    options = desk.deliver(501).arguments(today="2030-01-01")[2:]
    done = wfo("revalidate", lost, desk.folder / "absent.toml", desk.study, twin, *options, "--json")
    assert done.status == 2 and "nowhere does not exist" in done.err and "Rename one" in done.err
    assert [study["exit_status"] for study in json.loads(done.out)["studies"]] == [2, 2, 4, 2]
    assert (desk.out / "trend" / "report.html").exists()

    monkeypatch.setattr(night, "run_job", lambda *_: 1 / 0)
    done = wfo("revalidate", lost, desk.study, *options)
    assert done.status == 1 and "ZeroDivisionError" in done.err and done.out.count("BROKEN") == 2


def test_running_twice_gives_the_same_answer_and_missed_nights_are_caught_up(desk):
    first, second = desk.deliver(507).night(), desk.night()
    assert len(first["returns"]) == 7 and second["repeat"] and not first["repeat"]
    assert first | {"work": None, "repeat": True} == second | {"work": None}
    assert json.loads((desk.out / "changes.json").read_text())["returns"] == first["returns"]
    wfo_dist.run(desk.study, store=desk.store, out=desk.out, ray="off")
    assert len(desk.runs()["runs"]) == 2 and not (desk.out / "changes.json").exists()


def test_overlapping_runs_make_one_entry(desk):
    desk.deliver(501)
    options = {"store": desk.store, "out": desk.out, "as_of": desk.today, "ray": "off"}
    with ThreadPoolExecutor(3) as pool:
        nights = list(pool.map(lambda _: wfo_dist.revalidate(desk.study, **options), range(3)))
    assert sorted(each.document["repeat"] for each in nights) == [False, True, True]
    assert {each.document["number"] for each in nights} == {2} and len(desk.runs()["runs"]) == 2


@pytest.mark.parametrize(("module", "step"), [(night, "run_job"), (saving, "write_files")])
def test_a_slow_run_does_not_leave_yesterday_over_today(desk, monkeypatch, module, step):
    original = getattr(module, step)

    def overtaken(*arguments):
        monkeypatch.setattr(module, step, original)
        desk.deliver(502).night()
        return original(*arguments)

    monkeypatch.setattr(module, step, overtaken)
    assert not desk.deliver(501).night(today=desk.days[501])["alerts"]
    ends = [run["last_session"] for run in desk.runs()["runs"]]
    assert ends == sorted(ends) and ends[-1] == f"{desk.days[501]:%Y-%m-%d}"
    assert json.loads((desk.out / "summary.json").read_text())["oos"]["last_session"] == ends[-1]


def test_the_alert_of_a_killed_run_is_raised_the_next_night(desk, monkeypatch):
    desk.frames["S001"].iloc[50, :4] *= 1.1
    with monkeypatch.context() as patch:
        patch.setattr(saving, "write_files", lambda *_: 1 / 0)
        assert wfo(*desk.deliver(501).arguments()).status == 1
    assert kinds(desk.deliver(502).night()) == ["restated"]
    assert kinds(desk.deliver(503).night()) == []


@pytest.mark.parametrize("lost", [1, 2, 3, 40, 20_000])
def test_a_file_cut_anywhere_yields_no_target(desk, lost):
    path = desk.deliver(501).bars / "S001.csv"
    path.write_bytes(path.read_bytes()[:-lost])
    assert kinds(desk.night())[0] == "incomplete"
    assert [symbol for symbol, target in desk.targets().items() if target is None] == ["S001"]
    mended = desk.deliver(501).night()
    assert not mended["alerts"] and None not in desk.targets().values()


@pytest.mark.parametrize("kept", [slice(300), slice(200, None)])
def test_a_file_cut_between_lines_yields_no_target_until_it_is_whole_or_accepted(desk, kept):
    desk.frames["S001"] = desk.frames["S001"][kept]
    for sessions in (501, 502):
        assert "incomplete" in kinds(desk.deliver(sessions).night()) and desk.targets()["S001"] is None
    wfo_dist.run(desk.deliver(503).study, store=desk.store, ray="off")
    assert "incomplete" not in kinds(desk.deliver(504).night()) and desk.targets()["S001"] is not None


def test_files_that_never_end_their_last_line_can_be_trusted(desk):
    desk.configure(alerts={"trust_last_line": True})
    path = desk.deliver(501).bars / "S001.csv"
    path.write_text(path.read_text().rstrip())
    assert not desk.night()["alerts"] and None not in desk.targets().values()


@pytest.mark.parametrize("older", ["A.csv", "Z.csv"])
def test_a_trusted_last_line_does_not_hide_a_cut_in_the_symbols_other_file(desk, older):
    desk.configure(alerts={"trust_last_line": True})
    path = desk.deliver(501).bars / "S001.csv"
    rows = desk.frames["S001"].assign(symbol="S001")
    (desk.bars / older).write_text(rows[:300].to_csv().rstrip())
    path.write_text(rows[300:501].to_csv()[:-40])
    assert "incomplete" in kinds(desk.night()) and desk.targets()["S001"] is None


def test_an_unfinished_session_yields_no_target_and_is_published_once_whole(tmp_path):
    frames = market(1, 62, bars=intraday_bars, minutes=30)
    desk = Desk(tmp_path, frames, validation={"train": 20, "test": 10, "warmup": 5})
    desk.deliver(13 * 59).night()
    midday = desk.deliver(13 * 59 + 6).night()
    assert kinds(midday) == ["incomplete"] and desk.targets() == {"S000": None} and not midday["returns"]
    evening = desk.deliver(13 * 60).night()
    assert not evening["alerts"] and len(evening["returns"]) == 1 and not evening["changes"]["restated"]


def test_a_daily_bar_of_a_session_that_has_not_closed_yields_no_target(tmp_path):
    tomorrow = pd.Timestamp.now("UTC").tz_localize(None).normalize() + pd.Timedelta(days=1)
    frames = {"COIN": market(1, 400)["S000"].set_axis(pd.date_range(end=tomorrow, periods=400, name="time"))}
    desk = Desk(tmp_path, frames, data={"path": "bars", "calendar": "24/7"}).deliver(399)
    assert wfo_dist.revalidate(desk.study, store=desk.store).result.next["COIN"]["target"] is None
    desk.deliver(398)
    assert wfo_dist.revalidate(desk.study, store=tmp_path / "other").result.next["COIN"]["target"] is not None


def test_ordinary_nights_barely_grow_the_store(desk):
    def size():
        return sum(path.stat().st_size for path in desk.store.rglob("*") if path.is_file())

    desk.deliver(501).night()
    before = size()
    for sessions in range(502, 507):
        desk.deliver(sessions).night()
    # Each adds its run, its outcome and its look, with their entries in the journal, but not its whole series again.
    assert size() - before < 5 * 5500
    store = Store(desk.store)
    (looks,) = series.by_identity(store).values()
    sessions, returns = series.read(store, looks[-1]["name"])
    whole = desk.cold("cold").oos
    assert list(sessions) == list(whole.index.values.astype("M8[D]")) and returns == pytest.approx(
        whole.values, abs=1e-8
    )


def test_runs_lists_the_history_and_refuses_a_newer_format(desk):
    desk.deliver(501).night(today="2030-01-01")
    assert "2 revalidate" in wfo("runs", "--store", desk.store).out
    listed = wfo("runs", "trend", "--store", desk.store).out
    assert "1 revalidate" in listed and "ALERT The data ends on" in listed
    assert "Did you mean 'trend'" in wfo("runs", "trned", "--store", desk.store).err
    store = Store(desk.store)
    store.put_bytes(
        f"runs/{History(store, 'trend').folder}/00000003", gzip.compress(b'{"format_version": 2}')
    )
    assert "newer wfo_dist" in wfo("runs", "--store", desk.store).err


@pytest.fixture
def listener(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/s3cr3t"
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(webhook, "_PAUSES", (0, 0, 0))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("status", "attempts"), [(200, 1), (302, 1), (404, 1), (503, 3)])
def test_the_webhook_gets_alerts_and_its_failure_loses_nothing(desk, listener, monkeypatch, status, attempts):
    monkeypatch.setenv("HOOK", listener.url)
    desk.configure(alerts={"webhook": "$HOOK" if status == 404 else listener.url})
    listener.status = status
    assert desk.deliver(501).night()["specifications"]["global"] == 1 and not listener.posts
    done = wfo(*desk.arguments(today="2030-01-01"))
    assert done.status == 4 and ("delivered" if status == 200 else f"status {status}") in done.out
    assert len(listener.posts) == attempts and "The data ends" in listener.posts[0]["text"]
    saved = json.loads((desk.out / "changes.json").read_text())
    assert listener.posts[0]["alerts"] == saved["alerts"] == desk.runs()["runs"][-1]["alerts"]
    kept = [path.read_bytes() for top in (desk.store, desk.out) for path in top.rglob("*") if path.is_file()]
    assert not any(b"s3cr3t" in content for content in kept)
    assert "s3cr3t" not in done.out + done.err + json.dumps(desk.runs())


def test_discord_and_teams_get_their_own_forms(listener):
    document = {"name": "trend", "text": "trend: @everyone " + "x" * 3000, "targets": {"A": 1}}
    large = document | {"targets": dict.fromkeys(map(str, range(10_000)), 1)}
    workflow = "/workflows/0a1b/triggers/manual/paths/invoke?sig=x"
    for path, sent in (("/api/webhooks/123/a-B_c", document), (workflow, document), (workflow, large)):
        assert webhook.post(SecretStr(listener.url + path), sent) is None
    discord, teams, teams_large = listener.posts
    assert discord == {"content": document["text"][:2000], "allowed_mentions": {"parse": []}}
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert attachment["content"]["body"][0]["text"].startswith("trend: ") and teams["targets"] == {"A": 1}
    assert teams_large == {"type": "message", "attachments": [attachment]}


def test_what_the_webhook_missed_is_sent_once_on_a_later_night(desk, listener):
    desk.configure(alerts={"webhook": listener.url})
    listener.status = 503
    stale = desk.deliver(501).night(today="2030-01-01")["alerts"]
    assert "status 503" in desk.deliver(502).night()["webhook"]
    listener.status, listener.posts = 200, []
    assert desk.deliver(503).night()["exit_status"] == 0
    assert "webhook" not in desk.deliver(504).night()
    (late,) = listener.posts
    assert stale and late["alerts"] == stale and "Not delivered on" in late["text"]
    assert not any(b"s3cr3t" in path.read_bytes() for path in desk.store.rglob("*") if path.is_file())


@pytest.mark.parametrize("typo", ["[selection]\nobjectiv = 1", "[selection]\npick = best", "[evidence"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_study_with_a_typo_is_reported_to_its_webhook(desk, listener, typo, copies):
    desk.configure(alerts={"webhook": listener.url})
    sound = desk.study.read_text()
    desk.study.write_text(f"{sound}\n{typo}\n")
    done = wfo("revalidate", *[desk.study] * (copies - 1), *desk.deliver(501).arguments()[1:])
    assert done.status == 2 and [post["exit_status"] for post in listener.posts] == [2] * copies
    assert "s3cr3t" not in done.out + done.err + json.dumps(listener.posts)


def test_a_faulty_webhook_is_never_quoted(desk, listener):
    for url, status in (
        (listener.url.removeprefix("http://"), 2),
        ([listener.url], 2),
        (f"{listener.url} x", 4),
    ):
        desk.configure(alerts={"webhook": url})
        done = wfo(*desk.arguments(today="2030-01-01"))
        assert done.status == status and "s3cr3t" not in done.out + done.err


def test_a_bar_dated_in_the_future_spoils_only_its_own_night(desk):
    with (desk.deliver(501).bars / "S001.csv").open("a") as file:
        file.write("2001-12-24,100,100,100,100,100\n")
    assert "incomplete" in kinds(desk.night()) and desk.targets()["S001"] is None
    mended = desk.deliver(502).night()
    assert not mended["alerts"] and list(mended["returns"]) == [f"{desk.today:%Y-%m-%d}"]


def test_the_store_and_the_results_may_be_on_s3(tmp_path, bucket):
    desk = Desk(tmp_path, market(2, 520))
    desk.store, desk.out = f"{bucket}/store", f"{bucket}/out"
    desk.deliver(500).night()
    desk.frames["S001"].iloc[:500, :4] *= 0.99
    changes = desk.deliver(501).night()["changes"]
    assert changes["restated"]["S001"]["kind"] == "rescaled" and changes["figures"] is None
    assert wfo_dist.api.load(desk.out).next == desk.cold("cold").next and len(desk.runs()["runs"]) == 2


def test_an_unwritable_out_is_found_before_anything_is_run_or_recorded(tmp_path, listener):
    desk = Desk(tmp_path, market(1, 520), alerts={"webhook": listener.url}).deliver(500)
    desk.out.write_text("a file")
    done = wfo(*desk.arguments())
    assert done.status == 1 and "Cannot write to" in done.err and not desk.store.exists()
    assert "Cannot write to" in listener.posts[0]["error"]
