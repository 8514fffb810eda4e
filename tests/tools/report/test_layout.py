"""Reports in a browser."""

import json
import re
from itertools import pairwise

import pytest

import palm
from palm.tools.report import write_report
from tests import tiny
from tests.chromium import PHONE, browser  # noqa: F401
from tests.tools.report.test_page import compared, comparison, logged

HEAD = "customer_satisfaction_after_the_first_reply"
START = "billing_and_subscription_questions_about_"
DESKTOP = {"width": 1280, "height": 900}


@pytest.fixture
def page(browser):  # noqa: F811
    page = browser.new_page()
    yield page
    page.close()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    job = tiny.job(folder := tmp_path_factory.mktemp("layout"), steps=0, head_start="random")
    for split in ("train", "dev", "test"):
        renamed = [row | {"intent": START + row["intent"]} for row in tiny.rows(60)]
        tiny.write_rows(folder / f"{split}.jsonl", renamed)
    heads = {HEAD: {"type": "classify", "label": "intent"}}
    palm.train(job | {"tasks": {"travel": job["tasks"]["travel"] | {"heads": heads}}})
    compared(folder / "run", comparison(HEAD))
    return folder / "run"


def out_of_sight(page):
    """The text of whatever reaches beyond its card, or is cut short."""
    return page.locator(".card :is(td, th, .chip, .matrix span)").evaluate_all(
        """all => all.filter(one => {
            const box = one.getBoundingClientRect();
            const card = one.closest('.card').getBoundingClientRect();
            return box.right > card.right || getComputedStyle(one).textOverflow === 'ellipsis';
        }).map(one => one.textContent)"""
    )


@pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_long_names_wrap_and_the_figures_stay_in_view(page, run, screen):
    page.set_viewport_size(screen)
    for report in (write_report(run), write_report(run, run / "compare/joint/seed-0")):
        page.goto(report.as_uri())
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        assert out_of_sight(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


def test_a_confused_pair_opens_its_rows(page, run):
    page.goto(write_report(run).as_uri())
    pair = page.locator(".pairs > details").first
    assert pair.locator("tbody tr:visible").count() == 0
    pair.locator("summary").click()
    details = json.loads((run / "details.json").read_text())["heads"][HEAD]
    assert pair.locator("tbody tr:visible").count() == min(details["pairs"][0]["count"], 20)
    page.get_by_text(re.compile(r"Show \d+ more")).click()
    assert page.locator(".wide .mistakes tbody tr:visible").count() == details["mistakes"]["count"]


@pytest.mark.parametrize("steps", [5, 25_000, 500_000, 999_999])
def test_ticks_do_not_collide(page, tmp_path, steps):
    logged(tmp_path, [{"step": step, "loss": 0.00125 * step} for step in (1, steps)])
    page.goto(write_report(tmp_path).as_uri())
    ticks = page.locator(".chart").first.locator("text[text-anchor=middle]")
    boxes = ticks.evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
    assert len(boxes) > 1
    assert all(one["right"] + 2 < other["left"] for one, other in pairwise(boxes))
