"""Every page of the built site in Chromium, served on loopback with all else blocked."""

import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag

import pytest

from attncore.report.site import render

pytestmark = pytest.mark.site

PROBLEMS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const prose = document.querySelector("article").cloneNode(true);
  prose.querySelectorAll("pre, code, style, mjx-container").forEach((node) => node.remove());
  return [
    ...all("img").filter((i) => !i.naturalWidth).map((i) => `missing image ${i.src}`),
    ...all("article img").filter((i) => !i.alt.includes(" ")).map((i) => `no alt text ${i.src}`),
    ...all(".math").filter((m) => !m.querySelector("mjx-math") || m.querySelector("mjx-merror"))
      .map((m) => `unrendered maths ${m.textContent}`),
    ...(prose.textContent.match(/\\$\\$|\\*\\*|\\| ---|\\bnan\\b/g) || [])
      .map((t) => `raw text ${t}`),
  ];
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
    from playwright.sync_api import sync_playwright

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
        page.on("response", lambda r: r.status >= 400 and found.append(f"missing file {r.url}"))
        for path in pages:
            page.set_viewport_size({"width": 1280, "height": 900})
            page.goto(url := base + path.relative_to(folder).as_posix())
            page.evaluate("window.MathJax?.startup?.promise")
            found += [f"{path.name}: {problem}" for problem in page.evaluate(PROBLEMS)]
            links |= set(page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)"))
            anchors[url] = page.eval_on_selector_all("[id]", "nodes => nodes.map(n => n.id)")
            page.set_viewport_size({"width": 375, "height": 700})
            if page.evaluate(OVERFLOW) > 1:
                found.append(f"{path.name}: wider than a phone")
    for url, anchor in (urldefrag(link) for link in links if link.startswith(base)):
        absent = anchor and url in anchors and unquote(anchor) not in anchors[url]
        if absent or not (folder / unquote(url.removeprefix(base))).exists():
            found.append(f"broken link {url}#{anchor}")
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The site, from the committed outputs; nbval checks that they are current."""
    return render(tmp_path_factory.mktemp("site")).parent


def test_the_menu_opens_on_a_phone(browser, folder):
    from playwright.sync_api import expect

    page = browser.new_page(viewport={"width": 375, "height": 700})
    with served(folder) as base:
        page.goto(f"{base}book/introduction.html")
        link = page.get_by_role("link", name="The datasets", exact=True)
        expect(link).not_to_be_in_viewport()
        page.locator(".primary-toggle").click()
        expect(link).to_be_in_viewport(timeout=30_000)


def test_the_site(browser, folder):
    pages = sorted((folder / "book").rglob("*.html"))
    assert len(pages) > 20 and problems_in(browser, folder, pages) == []


def test_the_check_finds_each_kind_of_fault(browser, tmp_path):
    (tmp_path / "a.html").write_text(
        '<article style="width: 900px"><img src="gone.png"><a href="gone.html">a</a> **a**'
        '<span class="math">x</span><script src="http://127.0.0.1:1/x.js"></script></article>'
    )
    found = " ".join(problems_in(browser, tmp_path, [tmp_path / "a.html"]))
    kinds = ["missing image", "no alt text", "broken link", "unrendered maths", "outside request"]
    assert all(kind in found for kind in [*kinds, "raw text", "wider than a phone"])
