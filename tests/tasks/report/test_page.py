from playwright.sync_api import sync_playwright

from tests.conftest import needs
from tests.sites import CUSTOMERS, customers
from timv.tasks import read_config
from timv.tasks.report.page import render
from timv.tasks.scoring.report_data import read_report_data

NAME, CATEGORY = "<script>alert(1)</script>", "$\\x$ **<img src=x>**"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def test_the_report_opens_offline_and_names_stay_text(sqlite):
    frame = customers().replace({"plan": {"basic": CATEGORY}})
    sqlite.load(frame, CUSTOMERS.replace("plan VARCHAR(7)", f'"{NAME}" TEXT')).run()
    assert sqlite.command("report", "--column", NAME).returncode == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs("chromium"), args=QUIET)
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((sqlite.folder / "timv.html").as_uri())
        assert [url[:5] for url in requests if not url.startswith("data:")] == ["file:"]
        assert page.locator("h2").all_inner_texts() == [
            "Where the gaps are",
            "Rules",
            "Observed and filled values",
            "Quality",
            f"A TMI tree for {NAME}",
            "Drift",
            "Run history",
        ]
        assert page.locator("script").count() == 0
        assert NAME in page.locator("figcaption").all_inner_texts()
        assert CATEGORY in page.locator("#tree").text_content()
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        )


def test_the_report_describes_what_was_published(site):
    site.load().run()
    config = read_config(site.path)
    page = render(read_report_data(config, "plan"))
    site.sql("DROP TABLE src")
    assert (
        render(read_report_data(config, "plan")).partition('id="tree"')[2]
        == page.partition('id="tree"')[2]
    )
    assert "premium (" in page.partition('id="tree"')[2]
