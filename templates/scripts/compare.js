// Compares any two prompts, by line and then by word. There are too many pairs to build ahead.
if (byId("comparison")) {
  // Past this many cells of the table, a stretch is shown as replaced whole.
  const MOST_CELLS = 4_000_000;
  const CHANCE_CHARS = 8;
  const CONTEXT_CHARS = 48;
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
    return changedLine(...pieces.flatMap(({ isKept, old, now }) => (isKept ? folded(now) : [...marked("del", old), ...marked("ins", now)])));
  }

  const changedLine = (...children) => element("div", { className: "line changed" }, ...children);

  function changedLines(before, after) {
    const [old, now] = [before, after].map((lines) => lines.map((text) => ({ text, name: openingOf(text) })));
    if (old.length === 1 && now.length === 1) return [rewordedLine(before[0], after[0])];
    return stretches(old, now, (one, other) => one.name === other.name).flatMap((stretch) => {
      if (stretch.isAlike) return stretch.old.map((line, at) => rewordedLine(line.text, stretch.now[at].text));
      const whole = (tag, lines) => lines.map(({ text }) => changedLine(element(tag, {}, text)));
      return [...whole("del", stretch.old), ...whole("ins", stretch.now)];
    });
  }

  function unchangedLines(lines) {
    const label = element("small", {}, `${lines.length.toLocaleString("en")} unchanged line${lines.length === 1 ? "" : "s"}`);
    return element("div", { className: "skipped unchanged" }, label, element("div", { className: "line" }, lines.join("\n")));
  }

  // Lines that came or went whole are shown under the one before them, which says where.
  function linesAlike(lines, next) {
    if (!next || (next.old.length && next.now.length) || !lines.at(-1).trim()) return [unchangedLines(lines)];
    const context = element("div", { className: "line context" }, ...folded(lines.at(-1)));
    return lines.length > 1 ? [unchangedLines(lines.slice(0, -1)), context] : [context];
  }

  async function promptLines(choice) {
    const lines = await storedLines("prompts", byId(choice).value);
    return lines.join("\n").replace(/[\r\n]+$/, "").split(/\r?\n/);
  }

  async function compare() {
    const found = stretches(await promptLines("compare-from"), await promptLines("compare-to"));
    const blocks = found.flatMap(({ isAlike, old, now }, at) => (isAlike ? linesAlike(now, found[at + 1]) : changedLines(old, now)));
    if (found.every(({ isAlike }) => isAlike)) blocks.unshift(element("p", { className: "note" }, "The two are the same."));
    byId("comparison").replaceChildren(...blocks);
    addSides(byId("comparison").closest(".diff"));
  }

  whenOpened(byId("comparison"), compare);
  for (const choice of all("#compare select")) choice.addEventListener("change", compare);
  // Unpacked ahead, since printing cannot wait for it.
  addEventListener("load", () => data("prompts"));
}
