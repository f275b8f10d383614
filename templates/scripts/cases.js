"use strict";
// Searches an eval run's cases, and shows them a few at a time.
{
  const PAGE = 15;
  const cases = [...document.querySelectorAll(".cases > details")];
  const [search, more, count] = ["case-search", "more-cases", "case-count"].map((id) => document.getElementById(id));
  let limit = PAGE;

  function filter() {
    const wanted = search.value.toLowerCase();
    const found = cases.filter((item) => item.textContent.toLowerCase().includes(wanted));
    const shown = new Set(found.slice(0, limit));
    for (const item of cases) item.classList.toggle("filtered", !shown.has(item));
    count.textContent = `${shown.size} of ${found.length} shown`;
    more.hidden = shown.size === found.length;
  }

  search.addEventListener("input", filter);
  more.addEventListener("click", () => {
    limit *= 4;
    filter();
  });
  filter();
}
