"""The pages, in headless Chromium."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

import tilewright as tw
from examples.matmul import matmul
from tilewright.report import profile
from tilewright.report.page import front_page

MARKUP = "</script></title><img src=x onerror=document.body.remove()>{{ 7 * 7 }}"
COPY = f"""
import triton
import triton.language as tl

@triton.jit
def double(x_ptr):
    lanes = tl.arange(0, 1024)
    tl.store(x_ptr + lanes, 2 * tl.load(x_ptr + lanes))  # {MARKUP}
"""


def computing_share(plot):
    """Of a plot's pixels, those in the colour of computation."""
    pixels = np.array(Image.open(io.BytesIO(plot.screenshot())).convert("RGB"), int)
    return (np.abs(pixels - (0x1F, 0x6F, 0xB5)).max(axis=-1) < 30).mean()


def test_a_runs_page_leads_from_the_time_to_the_source(show, product):
    page = show(product.report().to_html())
    assert f"{product.cycles:,} cycles" in page.locator("section").first.inner_text()
    assert page.locator("ol li").count() and computing_share(page.locator(".plot").nth(1)) > 0.05
    page.locator("tr", has_text="a_ptr").locator("button.link").first.click()
    assert "tl.load(a_ptr" in page.locator(".line.chosen").inner_text()
    page.get_by_role("button", name="compute.cpp").click()
    assert "kernel_main" in page.locator("pre").inner_text()
    page.locator(".plot").nth(1).click(position={"x": 500, "y": 60})
    assert page.locator("select").input_value() != "core (0, 0)"
    page.locator("tr.choice").nth(2).click()
    page.wait_for_selector("body[data-ready='2']")
    assert f"{product.launches[2].cycles:,} cycles" in page.locator(".columns.three").inner_text()


def test_zooming_one_timeline_zooms_the_other(show, product):
    page = show(product.report().to_html())
    cores, one = page.locator(".plot").nth(1), page.locator(".plot").nth(2)
    cores.drag_to(cores, source_position={"x": 400, "y": 40}, target_position={"x": 700, "y": 50}, steps=4)
    page.wait_for_function("() => document.querySelectorAll('.plot')[2].view.model.x_range.start > 0")
    ends = [plot.evaluate("(plot) => plot.view.model.x_range.end") for plot in (cores, one)]
    assert ends[0] == ends[1] < 0.7 * product.launches[0].cycles


def test_a_long_table_sorts_all_of_its_rows(show, product):
    longest, _, shortest = product.launches
    page = show(replace(product.report(), results=[longest, *[shortest] * 200, longest]).to_html())
    page.locator("section", has_text="OP Code").get_by_text("Device Time").click()
    rows = page.locator("tr.choice")
    assert [rows.nth(place).locator("td").first.inner_text() for place in range(3)] == ["0", "201", "1"]
    before = rows.count()
    rows.last.scroll_into_view_if_needed()
    rows.nth(before).wait_for()


def test_a_long_timeline_shows_in_a_notebook(show, monkeypatch):
    monkeypatch.setattr(profile, "PAGE_SPANS", 10)
    with tw.simulate(cores="4x2", values=False, profile=True) as run:
        matmul(*np.ones((3, 256, 256), np.float32))
    page = show(run._repr_html_())
    assert "too many spans" in page.inner_text("main")
    assert all(computing_share(page.locator(".plot").nth(place)) > 0.03 for place in (1, 2))


def test_names_and_source_lines_stay_text(show, script):
    kernels = script("<b onclick=x>.py", COPY)
    with tw.simulate(profile=True) as run:
        kernels.double[(1,)](np.ones(1024, np.float32))
    run.launches[0] = replace(run.launches[0], kernel=MARKUP)
    page = show(run.report().to_html())
    assert page.inner_text("h1") == MARKUP and page.title().startswith(MARKUP)
    assert MARKUP in page.inner_text(".source") and "<b onclick=x>.py:8" in page.inner_text("main")
    assert page.locator("img, [onclick]").count() == 0


def test_a_cgras_page_has_each_configuration(show, wavelet):
    page = show(wavelet.report().to_html())
    assert all(computing_share(plot) > 0.005 for plot in page.locator(".plot").all()[:3])
    page.get_by_role("button", name="1: line 11").click()
    assert "wavelet.c:11" in page.locator("section", has_text="Placement and routes").inner_text()


def test_a_studys_page_lists_the_front(show):
    points = {"front": (1, 4), "dominated": (3, 5), "base": (2, 6)}
    designs = [
        {"label": standing, "standing": standing, "figures": {"area": x, "time": y}, "changes": MARKUP}
        for standing, (x, y) in points.items()
    ]
    designs.append({"label": "unmapped", "standing": "infeasible", "figures": {}, "changes": ""})
    page = show(front_page("study", {"area": "area, mm²", "time": "time, s"}, designs))
    assert "1 on the front, of 3" in page.inner_text("header") and computing_share(page.locator(".plot")) > 0
    assert page.locator("tbody tr").first.locator("td").all_inner_texts() == ["front", "1", "4", MARKUP]
    page.locator(".plot").hover()
    assert page.locator("img").count() == 0
