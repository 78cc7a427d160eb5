import datetime as dt
import re
import shutil
from importlib.resources import files

import pytest

from positions_pipeline.monitor.board import plots, write_board
from positions_pipeline.monitor.board.plots import Mark, Plot, Point, gap_plots
from positions_pipeline.monitor.states import State, statuses
from positions_pipeline.pages import templates_of
from positions_pipeline.reports.standing import why_not_reconciled
from positions_pipeline.store import schema
from positions_pipeline_tests.support import board as days
from positions_pipeline_tests.support import firm, servers
from positions_pipeline_tests.support.board import HOSTILE, Board
from positions_pipeline_tests.support.project import MON, ROOT, THU, TUE, WED, Project, book

pytestmark = pytest.mark.slow

PAGE = files("positions_pipeline.monitor.board") / "page"


def in_view(pipeline):
    return statuses(pipeline, pipeline.calendar.between(), dt.datetime.now(dt.UTC))


def as_svg(plot):
    return (
        templates_of("positions_pipeline.monitor.board")
        .get_template("plot.html")
        .module.drawn(plot)
    )


def points_of(plot):
    return {str(point.date): (point.value, point.mark) for point in plot.points}


def with_official(project, figures, end=TUE):
    """FUND's return is 1% on Monday, 2% on Tuesday, and so on."""
    project.configure(timing="open", end=end, official={"source": "official.csv"})
    project.write("official.csv", f"as_of,id,return / {figures}")
    for number, day in enumerate((MON, TUE, WED), 1):
        file = f"ticker,sector,weight,return / A,Tech,1,{number / 100}"
        project.deliver(day, file, file)
    project.run(MON, end)
    return project


def test_an_unreconciled_day_counts_however_old_until_its_figure_comes(project):
    project.configure(monitor={"correction_days": 1})
    board = Board(with_official(project, f"{TUE},FUND,0.02"), "--days", 1)
    assert board.texts("h1") == ["1 trading day needs attention"]
    assert board.texts("counts") == ["1 published"]
    assert board.texts("cause", board.case(MON))[0].startswith("FUND is not reconciled")

    project.write("official.csv", f"as_of,id,return / {MON},FUND,0.0099 / {TUE},FUND,0.02")
    board = Board(project)
    assert board.texts("h1") == ["Everything due is published and reconciled"]
    assert board.texts("warnings") == ["Warnings none"]
    gaps = board.figure("Gap to the official return: portfolios allowed 25 bp")
    assert f"The widest is +1.00 bp: FUND on {MON}" in board.texts("figcaption", gaps)[0]
    assert {"basis points", "4 Mar", "5 Mar"} <= set(board.texts("text", gaps))


def test_a_refused_gap_is_plotted_and_its_accept_stays_with_who_and_why(project, monkeypatch):
    with_official(project, f"{MON},FUND,0.01 / {TUE},FUND,0.03")
    with project.open() as pipeline:
        (before,) = gap_plots(pipeline, in_view(pipeline))
    monkeypatch.setenv("LOGNAME", "operations")
    project("accept", TUE, "reconciles", "--reason", "A large inflow")
    project.run(TUE, stored=True)
    with project.open() as pipeline:
        (after,) = gap_plots(pipeline, in_view(pipeline))
    assert points_of(before)[TUE] == (pytest.approx(-100), Mark.BAD)
    assert points_of(after)[TUE] == (pytest.approx(-100), Mark.ACCEPTED)
    (said,) = Board(project, "--days", 1).texts("decisions")
    for words in (f"Accepted reconciles for {TUE}", "operations", "A large inflow", "100.0 bp"):
        assert words in said


def test_each_gap_is_judged_and_drawn_against_its_own_limit(project):
    """Only N1 has transactions. Each holding gains 1 from a mean of 1,144, which is 8.7 bp."""
    trades = {"source": "trades-{date}.csv", "portfolios": ["N1"]}
    firm.open_firm(project, end=TUE, transactions=trades, official={"source": "official.csv"})
    firm.send_all(project, MON, TUE)
    project.write(f"trades-{TUE}.csv", "portfolio_id,type,ticker,quantity,amount")
    figures = " / ".join(f"{TUE},{account},0" for account in firm.ACCOUNTS)
    project.write("official.csv", f"as_of,id,return / {figures}")
    project.run(MON, TUE)
    with project.open() as pipeline:
        wide, narrow = gap_plots(pipeline, in_view(pipeline))
    assert [set(plot.band.values()) for plot in (wide, narrow)] == [{(-25, 25)}, {(-2, 2)}]
    assert [point.mark for point in wide.points] == [Mark.USUAL] * 3
    assert [(point.said, point.mark) for point in narrow.points] == [("N1 +8.7 bp", Mark.BAD)]


def test_the_headline_does_not_call_an_account_with_no_official_return_reconciled(project):
    firm.open_firm(project, end=TUE, official={"source": "official.csv"})
    firm.send_all(project, MON, TUE)
    project.write("official.csv", f"as_of,id,return / {TUE},INDEX,0.00083")
    project.run(MON, TUE)
    board = Board(project)
    assert board.texts("h1") == ["Everything due is published"]
    assert "No official return was compared for N1" in board.texts("headline")[-1]


def test_a_day_that_lacks_a_skipped_portfolio_is_not_plotted_as_whole(project):
    firm.send_all(firm.open_firm(project, end=THU), MON, TUE, WED, THU)
    project("skip", TUE, "--portfolio", "N1", "--reason", "No file")
    project.run(MON, THU)
    with project.open() as pipeline:
        shown = (
            plots.arrivals(pipeline, in_view(pipeline)),
            plots.rows(pipeline, in_view(pipeline))[-1],
        )
    for plot in shown:
        assert [day for day, (_, m) in points_of(plot).items() if m == Mark.PARTIAL] == [TUE, WED]
    assert shown[0].summary.endswith("1 late or backfilled, 2 not whole.")


def test_gradual_growth_that_passes_outside_the_band_says_why(project):
    with project.configure(timing="open", end="2024-03-11").open() as pipeline:
        dates = pipeline.calendar.between()
    for date, names in zip(dates, (100, 100, 100, 100, 106, 112), strict=True):
        project.deliver(date, book(names, date.day), book(130, date.day))
    assert not project.run(dates[0], dates[-1])
    with project.open() as pipeline:
        plot = plots.rows(pipeline, in_view(pipeline))[0]
    assert plot.band[dates[-1]][1] < 112
    assert points_of(plot)[str(dates[-1])] == (112, Mark.ACCEPTED)
    assert re.search(f"On {dates[-1]} it passed: .*gradual", plot.summary)


def test_skips_and_refused_reruns_never_look_like_a_clean_record(project):
    project.configure(timing="open", end=TUE).deliver_books(MON)
    project.run(MON)
    project("skip", TUE, "--reason", "No file")
    board = Board(project)
    assert board.texts("h1") == ["Everything due is published, except for skips on 1 trading day"]
    assert "nothing is compared" in board.texts("headline")[-1]
    assert board.all("headline")[-1].get("class").split()[-1] == "quiet"

    project.deliver(MON, "")
    project.run(MON)
    board = Board(project)
    assert board.texts("h1") == ["1 trading day needs attention"]
    assert "The version published earlier remains" in board.texts("case-head")[0]


def test_arrival_is_the_first_whole_publication_against_due(project):
    with_official(project, f"{MON},FUND,0.01 / {TUE},FUND,0.02 / {WED},FUND,0.5", end=WED)
    versions = schema.versions
    with project.open() as pipeline:
        for day, moment in ((MON, "2024-03-05T06:30-05:00"), (TUE, "2024-03-06T11:00-05:00")):
            own = versions.update().where(versions.c.logical_period == dt.date.fromisoformat(day))
            pipeline.database.write(own.values(published_at=dt.datetime.fromisoformat(moment)))
        plot = plots.arrivals(pipeline, in_view(pipeline))
    assert plot.unit == "hours after due"
    assert points_of(plot) == {
        MON: (-1.5, Mark.USUAL),
        TUE: (3, Mark.BAD),
        WED: (None, Mark.ABSENT),
    }


def test_days_that_never_ran_are_one_case_and_every_incident_can_be_reached(project):
    board = Board(project.configure(end="2024-04-30"), "--days", 5)
    assert board.texts("h1") == ["41 trading days need attention"]
    assert len(board.all("case")) == 1
    assert board.steps(MON) == [[f"positions rerun {MON}"]]
    assert len(board.all("incident")) == 41
    assert [row.split()[1] for row in board.texts("tr")[1:3]] == [
        "2024-04-30overdue",
        "2024-04-29overdue",
    ]


def test_it_reads_a_store_that_the_first_release_wrote(tmp_path):
    shutil.unpack_archive(ROOT / "positions_pipeline_tests/store/fixtures/format-1.zip", tmp_path)
    board = Board(Project(tmp_path))
    assert board.texts("counts") == ["1 overdue"]
    assert "never corrected" in board.texts("decisions")[0]


def test_days_that_new_settings_outdate_are_one_case_and_one_command(project):
    project.configure(end=WED).deliver_books(MON, TUE, WED)
    project.run(MON, WED)
    board = Board(project.configure(portfolios={"FUND": "OTHER"}))
    assert board.texts("counts") == ["2 outdated"]
    assert board.steps(WED) == [[f"positions rerun {TUE}"]]


def test_a_pipeline_that_has_not_begun_has_nothing_due(project):
    tomorrow = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=2)
    project.configure(calendar="24/7", start=tomorrow, end="2999-01-01")
    assert Board(project).texts("h1") == ["Nothing is due yet"]


def test_a_stopped_daemon_turns_the_headline(project):
    project.configure(timing="open", end=MON).deliver_books(MON)
    project.run(MON)
    with project.open() as pipeline:
        pipeline.database.set_mark("daemon", {"queued": {}}, pipeline.moment(TUE))
    board = Board(project)
    assert board.texts("h1") == ["1 incident needs attention"]
    assert "positions ui" in board.texts("attention")[0]


def test_a_missing_file_is_not_red_until_it_is_due(project):
    project.configure(end=MON).run(MON)
    with project.open() as pipeline:
        for time, tone in (("07:00", "warn"), ("08:00", "bad")):
            write_board(
                pipeline,
                project.folder / "out.html",
                pipeline.moment(f"{TUE}T{time}"),
                5,
                why_not_reconciled,
            )
            assert (
                f'<section class="card headline {tone}">'
                in (project.folder / "out.html").read_text()
            )


def test_a_report_that_fails_replaces_the_green_page(project):
    project.configure(timing="open", end=MON).deliver_books(MON)
    project.run(MON)
    board = Board(project)
    project.configure(calendar="NOWHERE")("report", "--out", board.file, expect=2)
    page = board.file.read_text(encoding="utf-8")
    assert "<h1>The board could not be written</h1>" in page
    assert "NOWHERE" in page


def test_one_huge_gap_leaves_the_band_in_view_and_each_day_can_be_told(project):
    with_official(project, f"{MON},FUND,0.01 / {TUE},FUND,0.18")
    with project.open() as pipeline:
        (plot,) = gap_plots(pipeline, in_view(pipeline))
    assert points_of(plot)[TUE] == (-150, Mark.BAD)
    assert f"<title>Tue {TUE}\nFUND -1,600.0 bp</title>" in as_svg(plot)


def test_a_name_inside_a_plot_stays_text():
    day, name = dt.date(2024, 3, 4), '"></title><b>x'
    svg = as_svg(Plot(name, "", "rows", [day], [Point(day, 1, Mark.BAD, name)]))
    assert "&gt;&lt;/title&gt;&lt;b&gt;x</title>" in svg
    assert "<b>" not in svg


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([20], [20, 21]), ([116, 146], [110, 120, 130, 140, 150]), ([-1.5, 3], [-2, -1, 0, 1, 2, 3])],
)
def test_a_scale_has_round_ticks_and_holds_every_value(values, ticks):
    day = dt.date(2024, 3, 4)
    plot = Plot("", "", "rows", [day], [Point(day, value) for value in values])
    assert plot.ticks == ticks
    assert (plot.depth(ticks[0]), plot.depth(ticks[-1])) == (100, 0)


def contrast(one, other):
    """As WCAG 2 defines it."""

    def luminance(colour):
        channels = [int(colour[n : n + 2], 16) / 255 for n in (1, 3, 5)]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return sum(c * w for c, w in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("scheme", [0, 1], ids=["light", "dark"])
def test_every_colour_meets_wcag_aa_on_every_ground_that_it_has(scheme):
    assert contrast("#767676", "#ffffff") == pytest.approx(4.54, abs=0.01)
    sheet = (PAGE / "board.css").read_text()
    colours = dict(re.findall(r"--([\w-]+): (#\w{6})", sheet.split(":root")[scheme + 1]))
    assert len(re.findall(r"#[0-9a-f]{3,6}\b", sheet)) == 2 * len(colours)
    tones, grounds = ("good", "bad", "warn", "quiet"), ("page", "card", "well", "band")
    texts = [(text, ground) for text in ("ink", "soft", "accent", *tones) for ground in grounds]
    for text, ground in [*texts, *((tone, f"{tone}-tint") for tone in tones)]:
        assert contrast(colours[text], colours[ground]) >= 4.5, (text, ground)
    for ground in ("card", "band"):
        assert contrast(colours["edge"], colours[ground]) >= 3


def test_no_two_states_share_a_shape():
    shapes = dict(re.findall(r'^  "([a-z ]+)": "(M.*)",$', (PAGE / "parts.html").read_text(), re.M))
    assert set(State) - shapes.keys() == {State.WITHHELD}
    assert len(set(shapes.values())) == len(shapes)


def test_the_headline_counts_each_kind_of_trouble_beyond_the_days_in_view(troubled):
    board = Board(troubled, "--days", 1)
    assert board.texts("h1") == ["11 trading days need attention"]
    assert board.texts("li", board.all("counts")[0]) == [
        *("1 failed", "1 blocked", "1 missing", "1 overdue"),
        *("3 partial", "1 outdated", "3 waiting"),
    ]


def test_a_case_says_for_whom_and_why_and_takes_in_the_day_that_it_holds_up(troubled_board):
    board, case = troubled_board, troubled_board.case(days.PARTIAL)
    assert board.case(days.AFTER_PARTIAL) is case
    assert board.texts("names", case) == ["N1", "N2"]
    assert "N1 has 5 rows" in board.texts("cause", case)[0]
    assert board.steps(days.PARTIAL)[0] == [f"positions rerun {days.PARTIAL}"]
    assert "Nothing in S1 matches its benchmark" in board.texts("warnings")[0]
    assert f"The vendor lost it {HOSTILE}" in board.texts("decisions")[0]


def test_a_failing_day_plots_the_feeds_total_and_is_marked(troubled):
    with troubled.open() as pipeline:
        by_title = {plot.title: plot for plot in plots.rows(pipeline, in_view(pipeline))}
    north, index = (points_of(by_title[f"Delivered by {f}"]) for f in ("north", "constituents"))
    assert north[days.OUTDATED] == (60, Mark.USUAL)
    assert north[days.PARTIAL] == (25, Mark.BAD)
    assert index[days.BLOCKED] == (0, Mark.BAD)
    assert index[days.MISSING][1] == Mark.ABSENT
    assert points_of(by_title["Holdings, with lots summed"])[days.PARTIAL] == (40, Mark.PARTIAL)


def test_in_a_browser_it_is_offline_fits_a_phone_and_works_by_keyboard(troubled):
    playwright, board = pytest.importorskip("playwright.sync_api"), Board(troubled)
    assert "default-src 'none'" in board.source
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=servers.program("chromium"))
        page, requests, complaints = browser.new_page(), [], []
        page.set_default_timeout(90_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.clock.install()
        page.goto(board.file.as_uri())
        assert (requests, complaints) == ([board.file.as_uri()], [])
        assert page.title() == "11 trading days need attention · positions"
        assert page.get_by_role("cell", name=HOSTILE).first.is_visible()

        ink = "getComputedStyle(document.querySelector('figure text')).fill"
        in_light = page.evaluate(ink)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(ink) != in_light

        step = page.locator(f".case:has(#day-{days.MISSING}) .step").first
        (command,) = board.steps(days.MISSING)[0]
        step.get_by_role("button").focus()
        page.keyboard.press("Space")
        assert page.evaluate("String(getSelection())").strip() == command
        assert step.inner_text().split("\n")[-2:] == [command, "Copied"]
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.innerText") == "If no fix will come"
        page.keyboard.press("Enter")
        skip = page.get_by_text(f"positions skip {days.MISSING}").first
        assert skip.is_visible()

        assert not page.get_by_role("alert").is_visible()
        page.clock.run_for("04:00")
        assert skip.is_visible()
        with page.expect_navigation():  # though a command is selected and a section is open
            page.clock.fast_forward("27:00")
        assert "out of date" in page.get_by_role("alert").inner_text()

        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (320, 768, 1024, 1201, 1280):
            page.set_viewport_size({"width": width, "height": 600})
            for box in ("document.documentElement", "document.querySelector('#days .card')"):
                assert page.evaluate(f"{box}.scrollWidth <= {box}.clientWidth"), (width, box)
        assert page.evaluate(f"{box}.scrollHeight <= {box}.clientHeight"), "a day is hidden"
        page.locator(".days tr").last.scroll_into_view_if_needed()
        assert page.locator("th.stage").last.bounding_box()["y"] >= 0
        browser.close()


def test_a_board_on_postgresql_with_a_remote_store(production):
    production.configure(end=WED).deliver_books(MON, TUE)
    production.run(MON, WED)
    board = Board(production)
    assert board.texts("counts") == ["1 missing"]
    assert board.steps(WED)[0] == [f"positions rerun {WED}"]
    assert "Latest: 30 rows" in board.texts("figcaption", board.figure("Attribution input"))[0]
    assert board.texts("unmatched") == []
