// The rows behind the page, and the parts that every list of them is made of. They arrive worst first.

let loadedRows;
const allRows = () =>
  (loadedRows ??= data("rows").then((rows) =>
    rows.map(([spot, split, id, text, isSuspect, label, turns, marks, remarks]) => ({ spot, split, id, text, isSuspect, label, turns, marks, remarks })),
  ));

const isRight = (row, iteration) => row.marks[iteration] === "1";
const isWrong = (row, iteration) => row.marks[iteration] === "0";
const answerOf = (row, iteration) => row.turns.findLast(([at]) => at <= iteration)[1];
const isolated = (text) => element("bdi", {}, text);
const labelled = (row) => ["labelled ", element("b", { dir: "auto" }, row.label)];
const usersText = (text, tag = "p") => element(tag, { className: "row-text", dir: directionOf(text) }, text);

function rowHeading(row, iteration) {
  const answered = isWrong(row, iteration) ? [", answered ", isolated(answerOf(row, iteration))] : [];
  return [`${row.split} `, isolated(row.id), " · ", ...labelled(row), ...answered];
}

// A mark for each iteration, of which one is underlined.
function historyOf(row, underlined) {
  const looks = { 1: ["right", "•"], 0: ["wrong", "×"], "-": ["unscored", ""], e: ["example", "e"] };
  const marks = [...row.marks].map((mark, at) => {
    const [kind, sign] = looks[mark];
    return element("i", { className: at === underlined ? `${kind} best` : kind, title: `${at}: ${answerOf(row, at)}` }, sign);
  });
  const [right, scored] = [/1/g, /[01]/g].map((pattern) => row.marks.match(pattern)?.length ?? 0);
  return element("span", { className: "marks", role: "img", ariaLabel: `Right ${right} of ${scored} times` }, ...marks);
}

function turnsOf(row) {
  const scored = row.turns.filter(([at]) => row.marks[at] !== "-");
  const turns = scored.filter(([, answer], place) => answer !== scored[place - 1]?.[1]);
  const parts = turns.flatMap(([at, answer], place) => [place ? ", then " : "", isolated(answer), at ? ` from edit ${at}` : " at first"]);
  return element("p", { className: "meta" }, "Answered ", ...parts, ". ", isolated(row.remarks));
}
