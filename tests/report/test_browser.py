"""The report in a real browser."""

import shutil

import pytest

import psychexp

pytestmark = pytest.mark.browser


@pytest.mark.slow
def test_report_loads_offline_at_desktop_and_phone_widths(simulated):
    from playwright.sync_api import sync_playwright

    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("needs chromium on PATH")
    sentence = psychexp.analyze(simulated).summary["answer"]["sentence"]
    url = (simulated / "results/report.html").as_uri()
    requested_urls = []
    errors = []
    with sync_playwright() as playwright:
        offline_flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=browser_path, args=offline_flags)
        page = browser.new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        for width_px, height_px in [(1280, 720), (390, 844)]:
            page.set_viewport_size({"width": width_px, "height": height_px})
            page.goto(url)
            assert page.inner_text(".headline") == sentence
            assert page.inner_text(".banner").startswith("Simulated data")
            assert page.locator(".quality").bounding_box()["y"] < height_px - 60
            assert page.evaluate("document.documentElement.scrollWidth") <= width_px
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        figure_count = len(list((simulated / "results/figures").glob("*.pdf")))
        assert (
            page.locator("figcaption").count() == page.locator("img").count() == figure_count == 20
        )
    assert not errors
    assert {address for address in requested_urls if not address.startswith("data:")} == {url}
