// The rows that an edit fixed and broke, and the list of every row. Rows arrive worst first.
if (byId("grid")) {
  const PAGE = 10;
  const MARKS = { 1: ["right", "•"], 0: ["wrong", "×"], "-": ["unscored", ""] };
  const best = Number(byId("grid").dataset.best);
  let loaded;
  const allRows = () =>
    (loaded ??= data("rows").then(({ labels, rows }) =>
      rows.map(([split, id, text, isSuspect, label, answers, marks, remarks]) => ({
        split,
        id,
        text,
        isSuspect,
        marks,
        remarks,
        label: labels[label],
        answer: (iteration) => labels[answers[iteration]],
      })),
    ));

  const isRight = (row, iteration) => row.marks[iteration] === "1";
  const isWrong = (row, iteration) => row.marks[iteration] === "0";
  const bold = (text) => element("b", {}, text);

  function movedRow(row, before, after) {
    const answers = `, answered ${row.answer(before)}, then ${row.answer(after)}`;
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
    const gained = (from, to) => rows.filter((row) => isWrong(row, from) && isRight(row, to));
    holder.append(
      movedColumn("Broken", gained(after, before), before, after),
      movedColumn("Fixed", gained(before, after), before, after),
    );
  }

  function listedRow(row) {
    const scored = [...row.marks].flatMap((mark, at) => (mark === "-" ? [] : at));
    const turns = scored.filter((at, place) => !place || row.answer(at) !== row.answer(scored[place - 1]));
    const marks = [...row.marks].map((mark, at) => {
      const [kind, sign] = MARKS[mark];
      return element("i", { className: at === best ? `${kind} best` : kind, title: `${at}: ${row.answer(at)}` }, sign);
    });
    const ariaLabel = `Right ${scored.filter((at) => isRight(row, at)).length} of ${scored.length} times`;
    const summary = element(
      "summary",
      {},
      element("span", { className: "meta" }, `${row.split} ${row.id} · `, bold(row.label), isWrong(row, best) ? `, answered ${row.answer(best)}` : ""),
      element("span", { className: "marks", role: "img", ariaLabel }, ...marks),
      element("span", { className: "row-text" }, row.text),
    );
    const answers = turns.map((at) => `${row.answer(at)} from iteration ${at}`).join(", ");
    return element("li", {}, element("details", {}, summary, element("p", { className: "meta" }, `Answered ${answers}. ${row.remarks}`)));
  }

  const kinds = {
    all: () => true,
    fixed: (row) => isWrong(row, 0) && isRight(row, best),
    broken: (row) => isRight(row, 0) && isWrong(row, best),
    wrong: (row) => isWrong(row, best),
    suspect: (row) => row.isSuspect,
  };
  let page = 0;

  async function listRows(wanted) {
    const everything = await allRows();
    const matches = matcher(byId("row-search").value);
    const split = byId("row-split").value;
    const rows = everything
      .filter(kinds[byId("row-kind").value])
      .filter((row) => !split || row.split === split)
      .filter((row) => matches(() => (row.searchable ??= searchable(`${row.id} ${row.label} ${row.text}`))));
    const lastPage = Math.max(0, Math.ceil(rows.length / PAGE) - 1);
    page = Math.max(0, Math.min(wanted, lastPage));
    const shown = rows.slice(page * PAGE, (page + 1) * PAGE);
    byId("row-list").replaceChildren(...shown.map(listedRow));
    const [from, to, total] = [page * PAGE + 1, page * PAGE + shown.length, rows.length].map((n) => n.toLocaleString("en"));
    byId("row-count").textContent = rows.length ? `${from} to ${to} of ${total}` : "No row matches.";
    byId("rows-back").setAttribute("aria-disabled", page === 0);
    byId("rows-forward").setAttribute("aria-disabled", page === lastPage);
  }

  for (const holder of all("[data-moved]")) whenOpened(holder, () => listMoved(holder));
  document.querySelector("#grid .filters").addEventListener("input", () => listRows(0));
  byId("rows-back").addEventListener("click", () => listRows(page - 1));
  byId("rows-forward").addEventListener("click", () => listRows(page + 1));
  // Ahead of its fold's opening, since printing cannot wait for the rows to be unpacked.
  addEventListener("load", () => listRows(0));
}
