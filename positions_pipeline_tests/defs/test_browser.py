"""Dagster's own UI, in Chromium."""

import re

import dagster as dg
import pytest

from positions_pipeline_tests.support import servers
from positions_pipeline_tests.support.project import FRI, MON, THU, TUE, WED, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=servers.program("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(90_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('communityNux', '1')")  # the welcome dialog
        yield page
        browser.close()


def materialize(page, url, selection):
    page.goto(f"{url}/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    days = page.get_by_role("dialog").get_by_role("textbox").first
    days.fill(selection)
    days.press("Enter")
    page.get_by_role("button", name=re.compile("^Launch")).click()
    page.get_by_role("dialog").wait_for(state="hidden")


def see_failed(page, url, asset, check, day, said):
    page.goto(f"{url}/assets/{asset}?view=checks&checkDetail={check}")
    page.get_by_role("tab", name="Execution history").click()
    page.get_by_role("row").filter(has_text=day).filter(has_text="Failed").filter(
        has_text=said
    ).first.wait_for()


def re_execute(page, url, instance, run_id, choice, step=None):
    """The new run, once it has ended."""
    page.goto(f"{url}/runs/{run_id}" + (f'?selection=name:"{step}"' if step else ""))
    button = page.get_by_role("button", name=re.compile("Re-execute")).first
    button.locator("xpath=following::button[1]").click()
    page.get_by_role("menuitem", name=choice).click()
    page.wait_for_url(lambda address: run_id not in address)
    new_id = re.search("/runs/([0-9a-f-]+)", page.url)[1]
    eventually(lambda: instance.get_run_by_id(new_id).is_finished)
    return instance.get_run_by_id(new_id)


def test_the_ui_backfills_shows_bad_days_and_re_executes_the_commands_run(project, page):
    project.configure(end="2024-03-11", monitor={"catch_up_days": 0, "tick_seconds": 5})
    project.deliver_books(MON, TUE, WED, THU, FRI)
    project.deliver(WED, "")
    project("run", WED, "--to", FRI, expect=3)
    port = servers.free_port()
    url = f"http://{servers.LOOPBACK}:{port}"
    with (
        project.instance() as instance,
        (project.folder / "ui.log").open("w") as log,
        servers.running(project.start("positions", "ui", "--port", port, stdout=log)),
    ):
        commands = instance.get_runs(dg.RunsFilter(job_name="positions"))[-1].run_id
        eventually(lambda: servers.is_listening(port))
        materialize(page, url, f"[{MON}...{TUE}]")
        see_failed(page, url, "fetch_positions", "not_empty", WED, "There are no rows")
        see_failed(page, url, "attribution_input", "arrived", "2024-03-11", "never ran")

        alone = re_execute(page, url, instance, commands, "Selected step", "fetch_positions")
        assert alone.is_failure
        assert re_execute(page, url, instance, commands, "From failure").is_failure
        page.get_by_text('launch "Materialize all"').first.wait_for()

        eventually(lambda: instance.get_backfills()[0].status.value.startswith("COMPLETED"))
        assert instance.get_backfills()[0].status.value == "COMPLETED_SUCCESS"
        assert project.states() == ["skipped", "published", "blocked", "waiting", "published"]
