// Every row as a mark, redrawn for the player's iteration. site_builder/charts/picture.py lays it out.
const picture = (() => {
  const root = byId("picture");
  if (!root) return null;
  const [RIGHT, WRONG, UNSCORED, EXAMPLE] = "10-e";
  // Animating more marks than this would make each step slow.
  const MOST_ANIMATED = 2000;
  const parents = root.dataset.parents.split(" ").map(Number);
  const drawings = all(".band svg", root);
  const isCalm = matchMedia("(prefers-reduced-motion: reduce)");
  let wanted = null;

  // Each mark knows its place in the list, which is how a row names it.
  const marks = data("picture").then(({ starts, bands }) =>
    bands
      .flatMap(({ height, blocks }, band) =>
        Object.entries(blocks).flatMap(([split, histories]) =>
          histories.map((history, at) => ({ band, split, history, x: starts[split] + Math.floor(at / height), y: at % height })),
        ),
      )
      .map((mark, spot) => Object.assign(mark, { spot })),
  );

  // Where the earlier iteration was not scored on a split, the baseline stands in for it.
  function stateOf({ history }, iteration, earlier) {
    const before = history[earlier] === UNSCORED ? history[0] : history[earlier];
    if (history[iteration] === UNSCORED) return "unscored";
    if (history[iteration] === EXAMPLE) return "example";
    if (history[iteration] === RIGHT) return before === WRONG ? "fixed" : "right";
    return before === RIGHT ? "broken" : "wrong";
  }

  function redraw(drawing, paths) {
    const cross = paths.broken.replaceAll("h0.01", "m-.22-.22l.44.44m0-.44l-.44.44");
    for (const [name, d] of Object.entries({ ...paths, hole: paths.fixed, cross })) {
      const path = drawing.querySelector(`.${name}`);
      if (path.getAttribute("d") !== d) path.setAttribute("d", d);
    }
  }

  function pop(drawing, place) {
    const timing = { duration: 420, delay: (240 * place) / drawings.length, easing: "ease-out", fill: "backwards" };
    for (const path of all(".fixed, .broken", drawing)) {
      if (path.getAttribute("d")) path.animate([{ strokeWidth: 0.3 }, { strokeWidth: 1.35, offset: 0.55 }, {}], timing);
    }
  }

  function recount(item, { unscored, right, wrong, fixed, broken }) {
    const share = Math.round((100 * (right + fixed)) / (right + wrong + fixed + broken));
    item.querySelector(".share").textContent = unscored ? "not scored" : `${share}% right`;
    item.querySelector(".up").textContent = unscored ? "" : `${fixed.toLocaleString("en")} fixed`;
    item.querySelector(".down").textContent = unscored ? "" : `${broken.toLocaleString("en")} broken`;
  }

  async function show(iteration, earlier = parents[iteration]) {
    const [isFirst, key] = [wanted === null, `${iteration} ${earlier}`];
    if (wanted === key) return;
    wanted = key;
    const everyMark = await marks;
    if (wanted !== key) return;
    const blank = (value) => ({ unscored: value, example: value, right: value, wrong: value, fixed: value, broken: value });
    const [paths, tallies] = [drawings.map(() => blank("")), {}];
    for (const mark of everyMark) {
      const state = stateOf(mark, iteration, earlier);
      paths[mark.band][state] += `M${mark.x} ${mark.y}h0.01`;
      tallies[mark.split] ??= blank(0);
      tallies[mark.split][state]++;
    }
    drawings.forEach((drawing, at) => redraw(drawing, paths[at]));
    if (!isFirst && !isCalm.matches && everyMark.length < MOST_ANIMATED) drawings.forEach(pop);
    for (const item of all("[data-split]", root)) recount(item, tallies[item.dataset.split]);
    root.dataset.shown = iteration;
  }

  // The splits on which this iteration was scored and that one was not.
  async function unmatched(iteration, earlier) {
    const lacking = (await marks).filter(({ history }) => history[earlier] === UNSCORED && history[iteration] !== UNSCORED);
    return [...new Set(lacking.map(({ split }) => split))];
  }

  const isScored = async (iteration) => (await marks).some(({ history }) => history[iteration] !== UNSCORED);

  return { isScored, unmatched, root, drawings, marks, parents, show };
})();
