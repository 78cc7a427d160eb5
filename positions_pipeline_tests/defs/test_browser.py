"""Dagster's own UI, in Chromium."""

import re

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


def test_the_ui_materialises_days_and_shows_a_refused_and_an_overdue_one(project, page):
    project.configure(end="2024-03-11", monitor={"catch_up_days": 0, "tick_seconds": 5})
    project.deliver_books(MON, TUE, WED, THU, FRI)
    project.deliver(WED, "")
    project("run", MON)
    port = servers.free_port()
    url = f"http://{servers.LOOPBACK}:{port}"
    with (
        (project.folder / "ui.log").open("w") as log,
        servers.running(project.start("positions", "ui", "--port", port, stdout=log)),
    ):
        eventually(lambda: servers.is_listening(port))
        materialize(page, url, TUE)
        eventually(lambda: project.status(TUE)["state"] == "published")
        materialize(page, url, f"[{WED}...{FRI}]")
        eventually(lambda: project.status(FRI)["state"] == "published", seconds=180)

        see_failed(page, url, "fetch_positions", "not_empty", WED, "There are no rows")
        see_failed(page, url, "attribution_input", "arrived", "2024-03-11", "never ran")
