"""The report in a real browser, with names and text that try to be more than text."""

import math
import shutil

import pytest
import synthetic_runs
from helpers import cli, collate, documents

from exposure import Corpus, Recorder
from exposure.analysis import report, select

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""

# Each as it is given, and as it must read.
HOSTILE = {
    **{
        text: text
        for text in (
            "<script>console.error(1)</script>",
            "</style></title></svg><link rel=stylesheet href=a.css>",
            '"><img src=a.png onerror=console.error(2)>',
            "{{ 7 * 7 }} {% raw %} &amp;",
            "$x^$ \\frac 漢字 🙂",
        )
    },
    "\x1b[2J\x07 \u202egnp.exe\u2066": "\\x1b[2J\\x07 \\u202egnp.exe\\u2066",
    "W" * 10_000: "W" * 70 + "...",
}
OVERFLOWING = """() => [...document.querySelectorAll('main *')].filter(element => {
    const box = element.getBoundingClientRect();
    return box.width && (box.left < 0 || box.right > innerWidth);
}).map(element => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """Each string is a source, a name, a text and a held-out loss."""
    folder = tmp_path_factory.mktemp("hostile")
    tails = documents(len(HOSTILE), 60, 60)
    rows = [[*text.encode()[:300], *tail] for text, tail in zip(HOSTILE, tails, strict=True)]
    named = zip(rows, HOSTILE, strict=True)
    listed = [{"input_ids": row, "id": text, "source": text} for row, text in named]
    corpus = Corpus.build(listed, folder / "corpus", eos_id=1)
    run = folder / "<i>{{ run }}\x1b[2J"
    options = {"corpus": corpus, "expect": {"mixture": dict.fromkeys(HOSTILE, 1)}}
    with Recorder(run, rank=0, world_size=2, attempt="a", **options) as rec:
        for step in range(1, 31):
            rec.observe(collate(rows))
            rec.step(loss={15: 50.0, 30: math.nan}.get(step, 2.0))
            rec.log_eval(2 + step % 7, list(HOSTILE)[step % 7])
    return run


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())


def visit(browser, file, **options):
    """The page, and a list that gathers its console's messages, errors and requests."""
    page, events = browser.new_page(**options), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(file.as_uri())
    return page, events


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_text_stays_text_and_the_page_fits(browser, ledger, tmp_path, width, scheme):
    file = report(ledger, tmp_path / "page.html", tokenizer="bytes").path
    size = {"width": width, "height": 800}
    page, events = visit(browser, file, viewport=size, color_scheme=scheme)
    page.click("summary")
    assert page.locator("script, img, body link, body style, h1 i").count() == 0
    assert page.inner_text("h1").endswith("<i>{{ run }}\\x1b[2J")
    for shown in HOSTILE.values():
        assert shown in page.inner_text("#sources")
        assert shown in "".join(page.locator("#documents .name").all_inner_texts())
        assert shown.strip(".") in "".join(page.locator("#documents blockquote").all_inner_texts())
    assert "$x^$ \\frac 漢字 🙂" in page.inner_text("#loss .legend")

    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(OVERFLOWING) == []
    plots = page.get_by_role("img")
    assert [plot.bounding_box()["width"] > 0.6 * min(width, 900) for plot in plots.all()] == [1] * 3
    assert page.locator("path.line.total").evaluate("path => getComputedStyle(path).stroke") == (
        page.evaluate("getComputedStyle(document.body).color")
    )
    assert events == [file.as_uri()]

    # Were markup ever to get through, the page's policy would stop its requests.
    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate("document.body.insertAdjacentHTML('beforeend', '<img src=a.png>')")


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    """Each string names a run that is far from the law, and is a reason to leave one out."""
    rows = synthetic_runs.runs("chinchilla", noise=0.01)
    rows["run"] = [*HOSTILE, *map(str, range(len(HOSTILE), len(rows["loss"])))]
    rows["loss"][: len(HOSTILE)] *= [2, 2, 2, 1.5, 1.5, 2, 2]
    exclude = {
        f"loss = {loss!r}": text for loss, text in zip(rows["loss"].tolist(), HOSTILE, strict=False)
    }
    file = tmp_path_factory.mktemp("hostile") / "<i>{{ run }}\x1b[2J.json"
    select(rows, laws="chinchilla", exclude=exclude, bootstrap=20).save(file)
    return file


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_page_of_a_contract(browser, contract, tmp_path, width, scheme):
    file = report(contract, tmp_path / "page.html").path
    size = {"width": width, "height": 800}
    page, events = visit(browser, file, viewport=size, color_scheme=scheme)
    page.click("summary")
    assert page.locator("script, img, body link, body style, h1 i").count() == 0
    assert page.inner_text("h1") == "<i>{{ run }}\\x1b[2J.json"
    for place, shown in enumerate(HOSTILE.values()):
        assert shown.strip(".") in page.inner_text("#notes")
        assert (shown in page.inner_text("#residuals")) == (place not in (3, 4))
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(OVERFLOWING) == []
    assert page.get_by_role("img").count() == 2
    assert events == [file.as_uri()]


def test_in_a_notebook_nothing_leaks(browser, ledger, tmp_path):
    made, file = report(ledger), tmp_path / "notebook.html"
    other = "<div id=other><p class='verdict error'>a<table class=figures><tr><th>b</table></div>"
    styles = """() => [...document.querySelectorAll('#other *')].map(element =>
        ['color', 'margin', 'padding', 'font'].map(name => getComputedStyle(element)[name]))"""
    found = []
    for cells in ("", made.audit._repr_html_() + made._repr_html_()):
        file.write_text(f"<meta charset=utf-8>{other}{cells}", "utf-8")
        page, events = visit(browser, file)
        found.append(page.evaluate(styles))
    assert found[0] == found[1]
    assert events == [file.as_uri()]
    assert page.locator("script, img, link").count() == 0
    assert "<i>{{ run }}\\x1b[2J: at least" in page.inner_text(".exposure-audit")
    assert "Failed" in page.frame_locator("iframe").locator(".verdict").inner_text()


def test_the_terminal_gets_text_too(ledger):
    printed = cli("audit", ledger).stdout
    assert printed.replace("\n", "").isprintable()
    assert "\\x1b[2J\\x07 \\u202egnp.exe" in printed
    assert len(printed) < 8000
    assert printed.index("ledger_gap") < printed.index("D_total")
    assert printed.split("\n\n")[-1].startswith("Failed, with")
