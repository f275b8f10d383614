// Unfolding a diff, its two sides, and the proposer's requests.

function addSides(diff) {
  function side(line, without) {
    const copy = line.cloneNode(true);
    all(without, copy).forEach((node) => node.remove());
    return copy;
  }
  if (diff.querySelector(".sides") || !diff.querySelector(".show-sides").checked) return;
  for (const line of all(".line.changed", diff)) {
    line.after(element("div", { className: "sides" }, side(line, "ins"), side(line, "del")));
  }
}

for (const diff of all(".diff")) {
  diff.addEventListener("change", () => addSides(diff));
  diff.addEventListener("click", ({ target }) => target.closest(".has-unchanged .skipped")?.classList.add("opened"));
}

for (const holder of all("[data-request]")) {
  whenOpened(holder, async () => {
    holder.textContent = (await storedLines("requests", holder.dataset.request)).join("\n");
  });
}
