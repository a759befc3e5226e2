"""The HTML report, in a real browser."""

import math
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from driving import wait_for
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from share.browser import CHROMEDRIVER, CHROMIUM, start_chromium
from share.made import COUNTERS, HOSTILE, MS, Made, json_report
from tracing import H100

from mage_tui.records import Cost
from mage_tui.text import printable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and CHROMEDRIVER), reason="needs Chromium and chromedriver"),
]


class Page:
    def __init__(self, browser, folder, report):
        self.browser, self._folder, self._report = browser, folder, report

    def open(self, *arguments):
        self._report(*arguments, "--output", "page.html", "--force")
        self.browser.get((self._folder / "page.html").as_uri())

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """Of those that are shown."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.browser.execute_script(f"{script}.map(e => e.textContent)", selector)

    def column(self, rows, title):
        return self.texts(f"{rows} td:nth-child({self.texts('#table thead th').index(title) + 1})")

    def names(self):
        return self.texts("#table .name")

    def id_of(self, name):
        return self.one(f'tbody:has(.name[title="{name}"])').get_attribute("id")

    def mouse(self, selector):
        found = self.one(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
        return ActionChains(self.browser, duration=0).move_to_element(found)

    def click(self, selector):
        self.mouse(selector).click().perform()

    def readout(self):
        return self.texts("#readout h3")[0], dict(
            zip(self.texts("#readout dt"), self.texts("#readout dd"), strict=True)
        )


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path, report):
    yield Page(browser, tmp_path, report)
    assert browser.get_log("browser") == []


def test_it_has_the_figures_and_findings_of_the_json_report(page, tmp_path):
    page.open("three_mistakes")
    expected = json_report(tmp_path, "three_mistakes")
    assert page.names() == [each["name"] for each in expected["kernels"]]
    assert page.column(".main", "Calls") == [f"{each['calls']:,}" for each in expected["kernels"]]
    assert page.texts(".findings h3 span") == [each["title"] for each in expected["findings"]] != []
    assert page.texts(".findings p:first-of-type") == [each["evidence"] for each in expected["findings"]]

    page.click(".findings li:nth-child(3) a")
    assert page.texts("tbody.chosen .name") == ["normalize"]
    page.click("tbody.chosen .source summary")
    assert page.texts(".source li")[0].startswith("def normalize(")


def test_columns_sort_by_value_both_ways_with_the_unknown_last(page, tmp_path):
    page.open("three_mistakes")
    kernels = {each["name"]: each for each in json_report(tmp_path, "three_mistakes")["kernels"]}
    for column, field in (("median", "median_us"), ("roof", "roof_share")):
        known = [each[field] for each in kernels.values() if each[field] is not None]
        for descends in (True, False):
            page.click(f"th[data-column={column}]")
            shown = [kernels[name][field] for name in page.names()]
            assert shown == sorted(known, reverse=descends) + [None] * (len(kernels) - len(known))
    assert shown[-1] is None
    page.one("th[data-column=name] button").send_keys(Keys.ENTER)
    assert page.names()[:2] == ["add_and_gate", "cutlass_80_simt_sgemm_256x128_8x4_nn_align1"]
    assert page.texts("th[aria-sort=ascending]") == ["Kernel"]


def test_the_filter_narrows_the_table_and_the_roofline(page):
    page.open("three_mistakes")
    ActionChains(page.browser).send_keys("/XMMA aten.mm").perform()
    assert page.names() == ["sm80_xmma_gemm_f32_nn_256x128x8", "sm80_xmma_gemm_f32_tn_128x128x8"]
    assert page.texts("#shown") == ["2 of 13 rows, 48.3% of the time"]
    assert len(page.texts(".point:not(.out)")) == 2

    page.click(".findings li:nth-child(3) a")
    assert len(page.names()) == 13
    Select(page.one("#kind")).select_by_visible_text("triton")
    assert page.names() == ["normalize", "add_and_gate"]


def test_points_lie_where_the_axes_say(page, tmp_path):
    page.open("triton_kernels")
    kernels = {each["name"]: each for each in json_report(tmp_path, "triton_kernels")["kernels"]}

    def tick(axis, label):
        (found,) = [each for each in page.browser.find_elements("css selector", f".tick.{axis}") if each.text == label]
        return float(found.get_attribute(axis)) - 4 * (axis == "y")

    def height(rate):
        return pytest.approx(tera + (math.log10(rate) - 12) * (ten_tera - tera), abs=1)

    one, ten, tera, ten_tera = tick("x", "1"), tick("x", "10"), tick("y", "1T"), tick("y", "10T")
    for name in ("matmul", "vector_add", "scale"):
        circle, row = page.one(f".point[data-row={page.id_of(name)}] circle"), kernels[name]
        assert float(circle.get_attribute("cx")) == pytest.approx(
            one + math.log10(row["intensity"]) * (ten - one), abs=1
        )
        assert float(circle.get_attribute("cy")) == height(row["flops_per_s"])
    assert float(page.one(".roof[data-rate] line").get_attribute("y1")) == height(989e12)


def test_the_roofline_and_the_table_follow_each_other(page):
    page.open("triton_kernels")
    norm, add = (f".point[data-row={page.id_of(name)}] circle" for name in ("rms_norm", "vector_add"))
    page.mouse(norm).perform()
    name, figures = page.readout()
    assert (name, figures["% of peak"], figures["Bound"]) == ("rms_norm", "88%", "memory")
    assert page.texts("tbody.pointed .name") == ["rms_norm"]

    page.click(add)
    page.mouse("h1").perform()
    assert page.readout()[0] == "vector_add"
    assert page.texts(".variant") == []
    page.click("#readout a")
    assert page.column("tbody.chosen .variant", "Calls") == ["2,501", "2,501"]

    page.click("#k0 .main td")
    assert [each.split("\n")[0].split()[0] for each in page.texts(".point.chosen")] == ["matmul"] * 3
    ActionChains(page.browser).send_keys(Keys.ESCAPE).perform()
    assert page.texts(".chosen") == page.texts(".point.minor") == []


def test_it_reads_without_javascript(page):
    page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        page.open("transformer")
        assert page.texts("#controls") == page.texts(".more") == []
        assert len(page.names()) > 20
        assert len(page.texts(".point")) > 10
        assert "optimizer" in page.texts("#steps p")[0]
        page.one("#k0 summary").click()
        assert "Registers" in page.texts(".more")[0]
    finally:
        page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_it_is_light_or_dark_and_fits_a_phone(page):
    def brightness():
        return int(page.one("body").value_of_css_property("background-color").split(",")[1])

    emulate = page.browser.execute_cdp_cmd
    page.open("transformer")
    try:
        emulate("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
        assert brightness() < 40
        page.click("#theme")
        assert brightness() > 220
        emulate(
            "Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        )
        assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 390
    finally:
        emulate("Emulation.setEmulatedMedia", {"features": []})
        emulate("Emulation.clearDeviceMetricsOverride", {})


def test_hostile_text_stays_text(page, hostile):
    page.open(hostile, "--step", HOSTILE[0])
    shown = [printable(each) for each in HOSTILE]
    assert page.names() == shown
    assert sorted(page.texts("#steps td code")) == sorted(shown)
    assert page.texts("h1") == [shown[1]]
    assert page.browser.title.startswith(shown[2])
    page.click("#k1 summary")
    page.click("#k1 .source summary")
    assert page.texts(".source li")[:6] == HOSTILE[:6]
    assert page.readout()[0] == shown[1]
    assert shown[0] in page.texts("blockquote")[0]
    assert "0123456789ab with uncommitted changes" in page.texts(".about dd")
    page.one("#filter").send_keys("onload=")
    assert page.names() == [shown[2]]
    made = "return [window.ran, document.querySelectorAll('script, style, img, [onload], [onerror]').length]"
    assert page.browser.execute_script(made) == [None, 2]


def test_it_loads_nothing_and_its_policy_would_stop_what_tried(browser, report, tmp_path):
    asked = []

    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    text = report("three_mistakes", "--format", "html")
    (tmp_path / "page.html").write_text(text)
    (tmp_path / "changed.html").write_text(text.replace("<main>", "<img src=a.png><script>window.ran=1</script><main>"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            browser.get(f"http://127.0.0.1:{server.server_port}/page.html")
            assert browser.get_log("browser") == []
            browser.get(f"http://127.0.0.1:{server.server_port}/changed.html")
            refusals = []
            wait_for(lambda: refusals.extend(browser.get_log("browser")) or len(refusals) >= 2, "two refusals")
        finally:
            server.shutdown()
    assert all("Content Security Policy" in each["message"] for each in refusals)
    assert browser.execute_script("return window.ran") is None
    assert asked == ["/page.html", "/changed.html"]


def test_ncus_times_and_counters_are_labelled(page, tmp_path):
    with Made(tmp_path / "ncu.mage", clock="ncu") as made:
        made.launch(made.kernel("k", cost=Cost(1e6, 4e6, "counters"), counters=COUNTERS), [(0, 2500)])
    page.open("ncu.mage")
    assert "Nsight Compute" in page.texts(".notes")[0]
    assert page.texts(".figures dt")[0] == "Time under ncu"
    page.click("#k0 summary")
    facts = dict(zip(page.texts(".facts dt"), page.texts(".facts dd"), strict=True))
    assert facts.items() >= {"L2 hits": "42%", "DRAM bytes": "4.00 MB", "warp states": "long scoreboard 70%"}.items()
    assert "L1 hits" not in facts


def test_each_kind_of_card_has_its_own_roofs_and_points(page, tmp_path):
    with Made(tmp_path / "two.mage") as made:
        made.writer.put_device(replace(H100, id=1, name="NVIDIA L4", compute_capability=(8, 9), sm_count=58))
        for device in (0, 1):
            made.launch(made.kernel("both", device=device, cost=Cost(1e9, 1e8, "exact")), [(0, MS * (1 + device))])
        made.launch(made.kernel("absurd", cost=Cost(1e300, 1e-300, "declared")), [(5 * MS, MS)])
    page.open("two.mage")
    assert page.texts(".roof.dram text") == ["DRAM 3.35 TB/s", "DRAM 300 GB/s"]
    assert [[line for line in each.split("\n") if "Median" in line] for each in page.texts(".point")] == [
        ["Median: 1.00 ms"],
        ["Median: 2.00 ms"],
    ]


def test_options_and_empty_windows(page, report):
    page.open("three_mistakes", "--from", "500")
    assert page.texts("#kernels p") == ["No kernels ran in this window."]
    page.open("three_mistakes", "--columns", "calls,regs", "--sort", "winback", "--limit", "2", "--group", "variant")
    assert page.texts("#table thead th") == ["Kernel", "Calls", "Registers"]
    assert page.names()[0] == "normalize"
    assert "18 more rows" in page.texts("#kernels .aid")[0]
    page.open("three_mistakes", "--gpu", "a100")
    assert page.texts("#roofline figcaption")[0].startswith("Prediction for")
    assert "def normalize" in report("three_mistakes", "--format", "html")
    assert "def normalize" not in report("three_mistakes", "--format", "html", "--no-source")
