// On a phone, a list of contents covers the page, so a choice in it closes it.
document.addEventListener("click", (event) => event.target.closest("dialog a[href]")?.closest("dialog").close());

// Search fetches each page for its excerpt, which a site that is opened as files may not do.
DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = location.protocol !== "file:";

document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  // A result that lands on an anchor has no excerpt, and Sphinx would fail to add that to the page.
  const excerpt = Search.makeSearchSummary;
  Search.makeSearchSummary = (...given) => excerpt(...given) ?? document.createElement("p");

  // A query is put in the book's own words, which are British and not abbreviated.
  const query = Search.query;
  Search.query = (words) => query(words
    .replace(/\bfig\.?\s*(?=\d)|\bfigure(?=\d)/gi, "Figure ")
    .replace(/\btab\.?\s*(?=\d)|\btable(?=\d)/gi, "Table ")
    .replace(/\b(neighb|col|behavi)or(?=[a-z]*\b)/gi, "$1our")
    .replace(/\b(normal|initial|standard|optim)iz(?=[a-z]+\b)/gi, "$1is"));
});

// On a phone a wide table scrolls, so its verdicts go next to the rows' names.
document.addEventListener("DOMContentLoaded", () => {
  if (!matchMedia("(max-width: 600px)").matches) return;
  for (const table of document.querySelectorAll(".bd-article table.table:has(thead)")) {
    const column = [...table.rows[0].cells].findIndex((cell) => /^(verdict|outcome)$/i.test(cell.textContent.trim()));
    if (column > 1) for (const row of table.rows) row.cells[0].after(row.cells[column]);
  }
});

// From disk, a browser shows a text file instead of saving it, and lets a page read only scripts.
// So each such download has a script beside it, which calls this.
function saveText(download, text) {
  Object.assign(document.createElement("a"), { download, href: URL.createObjectURL(new Blob([text])) }).click();
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[download], a.btn-download-source-button");
  if (!link || link.href.endsWith(".zip")) return;
  link.download = ""; // which the theme's button lacks
  if (location.protocol !== "file:") return;
  event.preventDefault();
  document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
});
