"""The report in real Chromium, on a phone's screen."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from support import reported

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.mark.parametrize(
    ("release", "headline", "scripts", "media"),
    [
        (reported.model, "Passed", 1, 0),
        (reported.images, "Passed", 2, 12),
        (reported.text, "Passed", 1, 0),
        (reported.failing, "Failed", 1, 0),
    ],
)
def test_page(project, one_job, browser, release, headline, scripts, media):
    release(project)
    project.build(exit=int(headline == "Failed"))
    project.run("report")
    page, events = browser.new_page(viewport={"width": 390, "height": 844}), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in ("dialog", "console", "pageerror"):  # the console tells of what the page's policy blocks
        page.on(event, events.append)
    page.goto(url := (project.root / "report.html").as_uri())

    assert events == [url]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("script").count() == 0
    assert page.inner_text("body").count(reported.SCRIPT) >= scripts
    assert page.inner_text(".verdict strong") == headline
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == media
    page.wait_for_function(f"() => [...document.querySelectorAll('audio')].filter(a => a.duration).length == {media}")
    page.screenshot(path=project.root / "phone.png", full_page=True)
