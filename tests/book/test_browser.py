"""Every page of the built site in Chromium, served on loopback with all else blocked."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag
from zipfile import ZipFile

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import ROOT

from attncore.lab import site
from attncore.lab.chapters import find_chapter

pytestmark = pytest.mark.site

PROBLEMS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const prose = document.querySelector("article").cloneNode(true);
  prose.querySelectorAll("pre, code, .sig, style, mjx-container").forEach((node) => node.remove());
  return [
    ...all("img").filter((i) => !i.naturalWidth).map((i) => `missing image ${i.src}`),
    ...all("article img").filter((i) => !i.alt.includes(" ")).map((i) => `no alt text ${i.src}`),
    ...all(".math").filter((m) => !m.querySelector("mjx-math") || m.querySelector("mjx-merror"))
      .map((m) => `unrendered maths ${m.textContent}`),
    ...(prose.textContent.match(/\\$\\$|\\*\\*|\\| ---|\\bnan\\b/g) || [])
      .map((t) => `raw text ${t}`),
  ];
}"""
# A figure's smallest text is 7.5 points, which is 10 px where the figure has its own size.
ON_A_PHONE = """async () => {
  const small = [];
  for (const image of document.querySelectorAll(".picture img")) {
    while (!image.currentSrc.includes(".phone.")) await new Promise(requestAnimationFrame);
    await image.decode();
    if (10 * image.width / image.naturalWidth < 8.5) small.push(`small text ${image.currentSrc}`);
  }
  return small;
}"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


def problems_in(browser, folder, pages):
    found, links, anchors, page = [], set(), {}, browser.new_page()
    with served(folder) as base:

        def outside(route):
            found.append(f"outside request {route.request.url}")
            route.abort()

        page.route(lambda url: not url.startswith(base), outside)
        page.on("pageerror", lambda error: found.append(f"script error {error} in {page.url}"))
        page.on("response", lambda r: r.status >= 400 and found.append(f"missing file {r.url}"))
        for path in pages:
            page.set_viewport_size({"width": 1280, "height": 900})
            page.goto(url := base + path.relative_to(folder).as_posix())
            page.evaluate("window.MathJax?.startup?.promise")
            found += [f"{path.name}: {problem}" for problem in page.evaluate(PROBLEMS)]
            links |= set(page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)"))
            anchors[url] = page.eval_on_selector_all("[id]", "nodes => nodes.map(n => n.id)")
            page.set_viewport_size({"width": 375, "height": 700})
            found += [f"{path.name}: {problem}" for problem in page.evaluate(ON_A_PHONE)]
            if page.evaluate(OVERFLOW) > 1:
                found.append(f"{path.name}: wider than a phone")
    for url, anchor in (urldefrag(link) for link in links if link.startswith(base)):
        absent = anchor and url in anchors and unquote(anchor) not in anchors[url]
        if absent or not (folder / unquote(url.removeprefix(base))).exists():
            found.append(f"broken link {url}#{anchor}")
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The site, with one chapter executed and the others' committed outputs, which nbval checks."""
    out = tmp_path_factory.mktemp("site")
    site.build(["datasets"], out, {}, as_published=True)
    return out / "html"


@pytest.fixture
def visit(browser, folder):
    """Opens a page as a file, as a reader without a network would."""
    context = browser.new_context(viewport={"width": 390, "height": 700})
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield lambda name, query="": (page.goto((folder / name).as_uri() + query), page)[1]
    context.close()
    assert errors == []


def test_the_menus_open_on_a_phone_and_a_choice_closes_them(visit):
    page = visit("book/method.html")
    link = page.get_by_role("link", name="The datasets", exact=True)
    expect(link).not_to_be_in_viewport()
    page.locator(".primary-toggle").click()
    expect(link).to_be_in_viewport(timeout=30_000)
    page.keyboard.press("Escape")
    page.locator(".secondary-toggle").click()
    page.locator("dialog[open]").get_by_role("link", name="Sparsifying", exact=True).click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.get_by_role("heading", name="Sparsifying", exact=True)).to_be_in_viewport()


def test_the_map_lands_on_the_exhibit_whose_row_names_stay_in_view(visit):
    page = visit("book/guide/exhibits.html")
    page.get_by_role("link", name="Table 5", exact=True).click()
    expect(page.get_by_text("Table 5.", exact=True)).to_be_in_viewport(timeout=30_000)
    table = page.locator(".pst-scrollable-table-container").first
    table.evaluate("table => table.scrollLeft = 1000")
    assert table.locator("td").first.bounding_box()["x"] >= 0


@pytest.mark.parametrize("words", ["Figure+5", "Fig.+5", "fig5"])
def test_a_search_for_a_figure_finds_it_first(visit, words):
    first = visit("search.html", f"?q={words}").locator("ul.search a").first
    expect(first).to_have_attribute("href", re.compile(r"sparsify_ppi.html#"), timeout=30_000)


@pytest.mark.parametrize(("words", "name"), [("bibtex", "about"), ("neighbor", "glossary")])
def test_a_search_in_other_words_than_the_books(visit, words, name):
    found = visit("search.html", f"?q={words}").locator(f"ul.search a[href*='{name}.html']")
    expect(found.first).to_be_visible(timeout=30_000)


def test_the_downloads_hold_the_pages_numbers(visit, folder):
    links = visit("book/test_performance.html").locator(".downloads").first.locator("a")
    csv, latex = (folder / "book" / link.get_attribute("href") for link in links.all())
    cora = pd.read_csv(csv).iloc[0]
    assert (cora["row"], cora["paper"], round(cora["mean"], 3)) == ("Cora", 0.83, 0.826)
    assert cora["paper_std"] == 0.007
    assert r"Cora & 0.826 $\pm$ 0.008" in latex.read_text()
    names = ZipFile(folder / "_static" / "attncore.zip").namelist()
    assert {"attncore/pyproject.toml", "attncore/attncore/metrics.py"} <= set(names)
    notebook = (folder / "_sources" / "book" / "light_gat.ipynb").read_bytes()
    assert notebook == (ROOT / "book" / "light_gat.ipynb").read_bytes()


def test_a_served_search_shows_its_results_with_no_error(browser, folder):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    with served(folder) as base:
        page.goto(f"{base}search.html?q=Figure+5")
        expect(page.locator("ul.search li").first.locator("p")).to_be_attached(timeout=30_000)
    assert errors == []


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *(("static_attention", ending) for ending in ("csv", "tex", "svg", "ipynb")),
        *(("guide/about", ending) for ending in ("md", "cff", "zip")),
    ],
)
@pytest.mark.parametrize("from_disk", [True, False])
def test_each_kind_of_download_is_saved(visit, folder, name, ending, from_disk):
    page = visit(f"book/{name}.html")
    with served(folder) as base:
        if not from_disk:
            page.goto(f"{base}book/{name}.html")
        link = page.locator(f"main a[href$='.{ending}']").first
        if ending in ("ipynb", "md"):
            page.get_by_label("Download this page").click()
        with page.expect_download() as saved:
            link.click()
        original = (folder / "book" / name).parent / link.get_attribute("href")
        assert saved.value.suggested_filename == original.name
        assert saved.value.path().read_bytes() == original.read_bytes()


def test_a_readers_report_leads_to_its_table_and_saves_its_notebook(visit, tmp_path):
    notebook, html = site.run(find_chapter("sparsify_pubmed"), {"seeds": 3}, tmp_path)
    page = visit(html)
    expect(page.get_by_text("by a small margin.")).to_be_hidden()
    page.get_by_role("link", name="See all").last.click()
    expect(page.get_by_text("Table 4.", exact=True).last).to_be_in_viewport(timeout=30_000)
    page.get_by_label("Download this page").click()
    with page.expect_download() as saved:
        page.get_by_role("link", name=".ipynb").click()
    assert saved.value.path().read_bytes() == notebook.read_bytes()
    page.get_by_text("It describes the published runs").click()
    expect(page.get_by_text("by a small margin.")).to_be_visible()


def test_on_a_phone_every_tables_verdicts_are_on_the_screen(visit):
    for name in ("comparison", "when_attention_helps"):
        headings = visit(f"book/{name}.html").get_by_role("columnheader", name="verdict").all()
        boxes = [each.bounding_box() for each in headings]
        assert boxes and all(box["x"] + box["width"] <= 390 for box in boxes)


def test_the_explorers_choices_outlast_back_and_reload(visit):
    page = visit("book/explorer.html")
    chosen = {"Dataset": "Cora", "Score": "dot product", "Layer": "1", "Head": "3"}
    for label, value in chosen.items():
        page.locator("#explorer").get_by_label(label, exact=True).select_option(value)
    page.get_by_label("Edges to keep").press("Home")
    for leave in (page.reload, lambda: (visit("book/method.html"), page.go_back())):
        leave()
        for label, value in chosen.items():
            expect(page.locator("#explorer").get_by_label(label, exact=True)).to_have_value(value)
        expect(page.locator(".kept")).to_contain_text("Top-1 ")


def test_a_molecule_fills_a_desktops_column(visit):
    page = visit("book/explorer.html", "?dataset=CEP&score=nonsense")
    page.set_viewport_size({"width": 1280, "height": 900})
    picture = page.locator("#explorer figure svg").first
    expect(picture).to_have_attribute("width", re.compile(r"^[6-9]\d\d"))


def test_the_explorer_by_keyboard(visit):
    page = visit("book/explorer.html")
    expect(page.locator("#explorer figcaption")).to_have_text(["trained", "untrained", "uniform"])
    dropped = page.locator("#explorer figure").first.locator("path[style*='dasharray']")
    expect(dropped).to_have_count(0)
    page.get_by_label("Edges to keep").press("Home")
    page.get_by_label("Edges to keep").press("ArrowRight")
    expect(page.locator(".kept")).to_contain_text("scores 0.858 on whole test graphs")  # Figure 5's
    page.get_by_label("Edges to keep").press("Home")
    assert dropped.count() > 0
    page.get_by_label("Dataset").press("End")
    expect(page.get_by_label("Dataset")).to_have_value("HIV")
    expect(page.locator(".kept")).to_contain_text("No model was trained")
    expect(page.locator("#explorer td").nth(3)).to_have_text("0.000")  # uniform's discrepancy


def test_the_site(browser, folder):
    pages = sorted((folder / "book").rglob("*.html"))
    assert len(pages) > 20 and problems_in(browser, folder, pages) == []


def test_the_check_finds_each_kind_of_fault(browser, tmp_path):
    (tmp_path / "a.html").write_text(
        '<article style="width: 900px"><img src="gone.png"><a href="gone.html">a</a> **a**'
        '<span class="math">x</span><script src="http://127.0.0.1:1/x.js"></script>'
        '<p class="picture"><img src="a.phone.svg" width="50"></p><script>a.b.c</script></article>'
    )
    picture = '<svg xmlns="http://www.w3.org/2000/svg" width="300" height="99"/>'
    (tmp_path / "a.phone.svg").write_text(picture)
    found = " ".join(problems_in(browser, tmp_path, [tmp_path / "a.html"]))
    kinds = ["missing image", "no alt text", "broken link", "unrendered maths", "outside request"]
    assert all(kind in found for kind in [*kinds, "raw text", "wider than a phone"])
    assert "script error" in found and "small text" in found
