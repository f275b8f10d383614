// The rows that an edit fixed and broke, and the grid of rows by iterations.
if (byId("grid")) {
  const PAGE = 10;
  const best = Number(byId("grid").dataset.best);
  let loaded;
  const allRows = () =>
    (loaded ??= data("rows").then(({ labels, rows }) =>
      rows.map(([split, id, text, suspect, label, ...answers]) => ({
        split,
        id,
        text,
        suspect,
        label: labels[label],
        answers: answers.map((code) => labels[code]),
        haystack: `${id} ${labels[label]} ${text}`.toLowerCase(),
      })),
    ));

  const isRight = (row, iteration) => row.answers[iteration] === row.label;
  const spoken = (answer) => answer ?? "nothing";
  const bold = (text) => element("b", {}, text);

  function movedRow(row, before, after) {
    const answers = `, answered ${spoken(row.answers[before])}, then ${spoken(row.answers[after])}`;
    const meta = element("p", { className: "meta" }, `${row.id} · labelled `, bold(row.label), answers);
    return element("li", {}, meta, row.text);
  }

  function movedColumn(title, rows, before, after) {
    const list = element("ul", { className: "row-list" });
    const more = element("button", { type: "button", className: "quiet" }, "Show more");
    function extend(count) {
      list.append(...rows.splice(0, count).map((row) => movedRow(row, before, after)));
      more.hidden = !rows.length;
    }
    more.addEventListener("click", () => extend(2 * PAGE));
    const heading = element("p", {}, bold(rows.length ? title : `${title}: none`));
    extend(3);
    return element("div", {}, heading, list, more);
  }

  async function listMoved(holder) {
    const { moved: split, before, after } = holder.dataset;
    const rows = (await allRows()).filter((row) => row.split === split);
    const gained = (from, to) => rows.filter((row) => !isRight(row, from) && isRight(row, to));
    holder.append(
      movedColumn("Fixed", gained(before, after), before, after),
      movedColumn("Broken", gained(after, before), before, after),
    );
  }

  for (const holder of document.querySelectorAll("[data-moved]")) {
    holder.parentElement.addEventListener("toggle", () => listMoved(holder), { once: true });
  }

  function gridRow(row) {
    const changes = row.answers.flatMap((answer, at) =>
      at && answer === row.answers[at - 1] ? [] : `${spoken(answer)} from iteration ${at}`,
    );
    const summary = element(
      "summary",
      {},
      element("span", { className: "meta" }, `${row.split} ${row.id} · `, bold(row.label), " "),
      element("span", { className: "row-text" }, row.text),
    );
    const answers = element("p", { className: "meta" }, `Answered ${changes.join(", ")}.`);
    const cells = row.answers.map((answer, at) => {
      const [className, mark] = isRight(row, at) ? ["right", "•"] : ["wrong", "×"];
      const title = `Iteration ${at}: ${spoken(answer)} (${className})`;
      return element("td", { className, title, ariaLabel: title }, mark);
    });
    return element("tr", {}, element("th", { scope: "row" }, element("details", {}, summary, answers)), ...cells);
  }

  const kinds = {
    all: () => true,
    fixed: (row) => !isRight(row, 0) && isRight(row, best),
    broken: (row) => isRight(row, 0) && !isRight(row, best),
    wrong: (row) => !isRight(row, best),
    suspect: (row) => row.suspect,
  };
  let page = 0;

  async function drawGrid(wanted) {
    const everything = await allRows();
    const terms = byId("row-search").value.toLowerCase().split(/\s+/);
    const split = byId("row-split").value;
    const rows = everything
      .filter(kinds[byId("row-kind").value])
      .filter((row) => (!split || row.split === split) && terms.every((term) => row.haystack.includes(term)));
    const lastPage = Math.max(0, Math.ceil(rows.length / PAGE) - 1);
    page = Math.max(0, Math.min(wanted, lastPage));
    const shown = rows.slice(page * PAGE, (page + 1) * PAGE);
    document.querySelector("#grid tbody").replaceChildren(...shown.map(gridRow));
    const [from, to, total] = [page * PAGE + 1, page * PAGE + shown.length, rows.length].map((n) => n.toLocaleString("en"));
    byId("row-count").textContent = rows.length ? `${from} to ${to} of ${total}` : "No row matches.";
    byId("rows-back").setAttribute("aria-disabled", page === 0);
    byId("rows-forward").setAttribute("aria-disabled", page === lastPage);
  }

  document.querySelector("#grid .filters").addEventListener("input", () => drawGrid(0));
  byId("rows-back").addEventListener("click", () => drawGrid(page - 1));
  byId("rows-forward").addEventListener("click", () => drawGrid(page + 1));
  drawGrid(0);
}
