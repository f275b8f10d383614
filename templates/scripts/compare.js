// Compares each part of any two classifiers, by line and then by word. There are too many pairs to build ahead.
if (byId("comparison")) {
  // Past this many cells of the table, a stretch is shown as replaced whole.
  const MOST_CELLS = 4_000_000;
  const CHANCE_CHARS = 8;
  const CONTEXT_CHARS = 48;
  const PARTS = { prompt: "prompt", examples: "examples", rule: "calibration", request: "request" };
  let segmenter;
  // Two lines are one line reworded when they open alike: by a name and its colon, or by two words.
  const openingOf = (line) => /^[^:]{1,60}:|^\s*\S*\s*\S*/.exec(line)[0];

  // A space goes with the word after it, or any two texts would share most of their tokens.
  function tokensOf(line) {
    const tokens = [];
    segmenter ??= new Intl.Segmenter("en", { granularity: "word" });
    for (const { segment } of segmenter.segment(line)) {
      tokens.push(tokens.at(-1)?.trim() === "" ? tokens.pop() + segment : segment);
    }
    return tokens;
  }

  // The places of the longest series of items that are alike, in order on both sides.
  function commonPlaces(before, after, isAlike) {
    const width = after.length + 1;
    if (before.length * width > MOST_CELLS) return [];
    const longest = new Uint16Array((before.length + 1) * width);
    for (let old = before.length - 1; old >= 0; old--) {
      for (let now = after.length - 1; now >= 0; now--) {
        const cell = old * width + now;
        longest[cell] = isAlike(before[old], after[now]) ? longest[cell + width + 1] + 1 : Math.max(longest[cell + width], longest[cell + 1]);
      }
    }
    const places = [];
    for (let old = 0, now = 0; old < before.length && now < after.length; ) {
      if (isAlike(before[old], after[now])) places.push([old++, now++]);
      else if (longest[(old + 1) * width + now] >= longest[old * width + now + 1]) old++;
      else now++;
    }
    return places;
  }

  // Stretches of items, in turn those that differ and those that are alike.
  function stretches(before, after, isAlike = Object.is) {
    const found = [];
    let [nextOld, nextNew] = [0, 0];
    for (const [old, now] of [...commonPlaces(before, after, isAlike), [before.length, after.length]]) {
      if (old > nextOld || now > nextNew) found.push({ old: before.slice(nextOld, old), now: after.slice(nextNew, now) });
      if (old < before.length) {
        if (!found.at(-1)?.isAlike) found.push({ isAlike: true, old: [], now: [] });
        found.at(-1).old.push(before[old]);
        found.at(-1).now.push(after[now]);
      }
      [nextOld, nextNew] = [old + 1, now + 1];
    }
    return found;
  }

  function folded(text) {
    const start = text.lastIndexOf(" ", CONTEXT_CHARS) + 1;
    const end = text.indexOf(" ", text.length - CONTEXT_CHARS) + 1;
    if (end - start < CONTEXT_CHARS) return [text];
    const middle = element("span", { className: "skipped" }, element("span", {}, text.slice(start, end)));
    return [text.slice(0, start), middle, text.slice(end)];
  }

  // A rewritten passage shares spaces and small words by chance, and reads better whole.
  function rewordedLine(before, after) {
    const pieces = [];
    stretches(tokensOf(before), tokensOf(after)).forEach(({ isAlike, old, now }, at, { length }) => {
      const piece = { old: old.join(""), now: now.join("") };
      const isKept = isAlike && (piece.old.length > CHANCE_CHARS || at === 0 || at === length - 1);
      const previous = pieces.at(-1);
      if (isKept || !previous || previous.isKept) pieces.push({ ...piece, isKept });
      else Object.assign(previous, { old: previous.old + piece.old, now: previous.now + piece.now });
    });
    const marked = (tag, text) => (text ? [element(tag, {}, text)] : []);
    return changedLine(after, ...pieces.flatMap(({ isKept, old, now }) => (isKept ? folded(now) : [...marked("del", old), ...marked("ins", now)])));
  }

  // Which label a line belongs to, and which lines moved, in the comparison that is being made.
  let owners = new Map();
  let movedFrom = new Map();

  function changedLine(text, ...children) {
    const owner = owners.has(text) ? [element("small", { className: "tag owner", dir: "auto" }, owners.get(text))] : [];
    return element("div", { className: "line changed" }, ...owner, ...children);
  }

  // A line that left one stretch and came in another, as it was or under the same name.
  function findMoves(found) {
    const unpaired = found.flatMap(({ isAlike, old, now }) => (isAlike ? [] : byName(old, now).filter((part) => !part.isAlike)));
    const gone = unpaired.flatMap(({ old }) => old).filter((line) => line.trim());
    const moves = new Map();
    for (const line of unpaired.flatMap(({ now }) => now)) {
      const isNamesake = (other) => /^\S.*:$/.test(openingOf(line)) && openingOf(other) === openingOf(line);
      const at = gone.includes(line) ? gone.indexOf(line) : gone.findIndex(isNamesake);
      if (at >= 0) moves.set(line, gone.splice(at, 1)[0]);
    }
    return moves;
  }

  function addedLine(text) {
    if (!movedFrom.has(text)) return changedLine(text, element("ins", {}, text));
    const line = rewordedLine(movedFrom.get(text), text);
    line.classList.add("moved");
    line.prepend(element("small", { className: "tag" }, "moved"));
    return line;
  }

  const hasMoved = (text) => [...movedFrom.values()].includes(text);
  const countOf = (lines, noun) => `${lines.length.toLocaleString("en")} ${noun}${lines.length === 1 ? "" : "s"}`;

  function removedLines(lines) {
    const moved = lines.filter(hasMoved);
    const removed = lines.filter((text) => !hasMoved(text)).map((text) => changedLine(text, element("del", {}, text)));
    return moved.length ? [...removed, foldedLines(moved, "moved_away", `${countOf(moved, "line")} moved from here`)] : removed;
  }

  const byName = (before, after) => stretches(before, after, (one, other) => one.slice(0, 1) === other.slice(0, 1) && openingOf(one) === openingOf(other));

  function changedLines(before, after) {
    const isOneLine = before.length === 1 && after.length === 1 && !movedFrom.has(after[0]) && !hasMoved(before[0]);
    if (isOneLine) return [rewordedLine(before[0], after[0])];
    return byName(before, after).flatMap(({ isAlike, old, now }) =>
      isAlike ? old.map((line, at) => rewordedLine(line, now[at])) : [...removedLines(old), ...now.map(addedLine)],
    );
  }

  function foldedLines(lines, kind, caption) {
    return element("div", { className: `skipped ${kind}` }, element("small", {}, caption), element("div", { className: "line" }, lines.join("\n")));
  }

  const unchangedLines = (lines) => foldedLines(lines, "unchanged", countOf(lines, "unchanged line"));

  // Lines that came or went whole are shown under the one before them, which says where.
  function linesAlike(lines, next) {
    if (!next || (next.old.length && next.now.length) || !lines.at(-1).trim()) return [unchangedLines(lines)];
    const context = element("div", { className: "line context" }, ...folded(lines.at(-1)));
    return lines.length > 1 ? [unchangedLines(lines.slice(0, -1)), context] : [context];
  }

  async function linesOf(choice, part) {
    const text = (await storedLines("prompts", `${byId(choice).value} ${part}`)).join("\n").replace(/[\r\n]+$/, "");
    return text ? text.split(/\r?\n/) : [];
  }

  // The blocks that show how one part changed. There are none if it did not.
  function blocksOf(before, after) {
    const found = stretches(before, after);
    movedFrom = findMoves(found);
    if (found.every(({ isAlike }) => isAlike)) return [];
    return found.flatMap(({ isAlike, old, now }, at) => (isAlike ? linesAlike(now, found[at + 1]) : changedLines(old, now)));
  }

  async function compare() {
    owners = new Map(Object.entries((await data("prompts")).labels));
    const [blocks, alike] = [[], []];
    for (const [part, name] of Object.entries(PARTS)) {
      const [before, after] = [await linesOf("compare-from", part), await linesOf("compare-to", part)];
      const changes = blocksOf(before, after);
      const className = part === "prompt" ? "" : "settings-diff";
      if (changes.length) blocks.push(element("h3", {}, `The ${name}`), element("div", { className }, ...changes));
      else if (after.length) alike.push(name);
    }
    const same = new Intl.ListFormat("en-GB").format(alike.map((name) => `the ${name}`));
    const note = (text) => element("p", { className: "note" }, text, document.querySelector(".private") ? ", as far as this page shows them." : ".");
    if (!blocks.length) blocks.push(note("The two are the same"), unchangedLines(await linesOf("compare-to", "prompt")));
    else if (alike.length) blocks.push(note(`Unchanged: ${same}`));
    byId("comparison").replaceChildren(...blocks);
    addSides(byId("comparison").closest(".diff"));
  }

  all("#compare select").forEach(keepValue);
  whenOpened(byId("comparison"), compare);
  for (const choice of all("#compare select")) choice.addEventListener("change", compare);
  // Unpacked ahead, since printing cannot wait for it.
  addEventListener("load", () => data("prompts"));
}
