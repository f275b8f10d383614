// Searches a list of cases or rows, and shows them a few at a time.
if (byId("case-search")) {
  const PAGE = 15;
  const cases = all(".cases > *");
  const texts = new Map(cases.map((item) => [item, searchable(item.textContent)]));
  const [search, more, count] = ["case-search", "more-cases", "case-count"].map(byId);
  let limit = PAGE;

  function filter() {
    const matches = matcher(search.value);
    const found = cases.filter((item) => matches(() => texts.get(item)));
    const shown = new Set(found.slice(0, limit));
    for (const item of cases) item.hidden = !shown.has(item);
    count.textContent = `${shown.size} of ${found.length} shown`;
    more.hidden = shown.size === found.length;
  }

  keepValue(search);
  search.addEventListener("input", filter);
  more.addEventListener("click", () => {
    limit *= 4;
    filter();
  });
  filter();
}
