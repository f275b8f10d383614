// The rows that an edit fixed and broke, and the list of every row.
if (byId("grid")) {
  const PAGE = 10;
  const best = Number(byId("picture").dataset.best);
  const number = (value) => value.toLocaleString("en");

  function movedRow(row, before, after) {
    const answers = [", answered ", isolated(answerOf(row, before)), ", then ", isolated(answerOf(row, after))];
    const meta = element("p", { className: "meta" }, isolated(row.id), " · ", ...labelled(row), ...answers);
    return element("li", {}, meta, usersText(row.text));
  }

  function movedColumn(title, rows, before, after) {
    const list = element("ul", { className: "row-list" });
    const more = element("button", { type: "button", className: "quiet" });
    const rest = element("p", { className: "note static-only" });
    function extend(count) {
      list.append(...rows.splice(0, count).map((row) => movedRow(row, before, after)));
      more.textContent = `Show more (${number(rows.length)})`;
      rest.textContent = `The page and the log have ${number(rows.length)} more.`;
      more.hidden = rest.hidden = !rows.length;
    }
    more.addEventListener("click", () => extend(2 * PAGE));
    const heading = element("p", {}, element("b", {}, rows.length ? title : `${title}: none`));
    extend(3);
    return element("div", {}, heading, list, more, rest);
  }

  // Printing cannot wait for a promise, so rows that are unpacked already are used at once.
  let unpackedRows = null;
  const withRows = (use) => (unpackedRows ? use(unpackedRows) : allRows().then((rows) => use((unpackedRows = rows))));

  function listMoved(holder, everything) {
    const { moved: split, before, after } = holder.dataset;
    const rows = everything.filter((row) => row.split === split);
    const gained = (from, to) => rows.filter((row) => isWrong(row, from) && isRight(row, to));
    holder.append(movedColumn("Broken", gained(after, before), before, after), movedColumn("Fixed", gained(before, after), before, after));
  }

  function listedRow(row) {
    const heading = element("span", { className: "meta" }, ...rowHeading(row, best));
    const summary = element("summary", {}, heading, historyOf(row, best), usersText(row.text, "span"));
    return element("li", {}, element("details", {}, summary, turnsOf(row)));
  }

  const kinds = {
    all: () => true,
    fixed: (row) => isWrong(row, 0) && isRight(row, best),
    broken: (row) => isRight(row, 0) && isWrong(row, best),
    wrong: (row) => isWrong(row, best),
    suspect: (row) => row.isSuspect,
  };
  const wordsOf = (row) => [row.id, row.label, ...row.turns.map(([, answer]) => answer), row.text, row.remarks].join(" ");
  const filters = ["row-search", "row-split", "row-kind"].map(byId);
  let page = history.state?.rowsPage ?? 0;

  function listRows(everything, wanted) {
    const [query, split, kind] = filters.map(({ value }) => value);
    const matches = matcher(query);
    const rows = everything
      .filter(kinds[kind])
      .filter((row) => !split || row.split === split)
      .filter((row) => matches(() => (row.searchable ??= searchable(wordsOf(row)))));
    const lastPage = Math.max(0, Math.ceil(rows.length / PAGE) - 1);
    page = Math.max(0, Math.min(wanted, lastPage));
    remember({ rowsPage: page });
    const shown = rows.slice(page * PAGE, (page + 1) * PAGE);
    byId("row-list").replaceChildren(...shown.map(listedRow));
    const range = `${number(page * PAGE + 1)} to ${number(page * PAGE + shown.length)} of ${number(rows.length)}`;
    byId("row-count").textContent = rows.length ? range : "No row matches.";
    byId("rows-printed").textContent = `Only ${shown.length} of the ${number(everything.length)} rows are printed. The page and the log have them all.`;
    byId("rows-back").setAttribute("aria-disabled", page === 0);
    byId("rows-forward").setAttribute("aria-disabled", page === lastPage);
  }

  const turnTo = (wanted) => withRows((rows) => listRows(rows, wanted));
  filters.forEach(keepValue);
  for (const holder of all("[data-moved]")) whenOpened(holder, () => withRows((rows) => listMoved(holder, rows)));
  document.querySelector("#grid .filters").addEventListener("input", () => turnTo(0));
  byId("rows-back").addEventListener("click", () => turnTo(page - 1));
  byId("rows-forward").addEventListener("click", () => turnTo(page + 1));
  // Ahead of its fold's opening, since printing cannot wait for the rows to be unpacked.
  addEventListener("load", () => turnTo(page));
}
