// Side-by-side diffs, the copy button, proposer requests and printing.
{
  const toggles = document.querySelectorAll("[data-side-by-side]");

  function side(line, without) {
    const copy = line.cloneNode(true);
    copy.querySelectorAll(without).forEach((node) => node.remove());
    return copy;
  }

  function addSides() {
    for (const line of document.querySelectorAll(".diff > .line.changed")) {
      line.after(element("div", { className: "sides" }, side(line, "ins"), side(line, "del")));
    }
  }

  for (const toggle of toggles) {
    toggle.addEventListener("click", () => {
      if (!document.querySelector(".sides")) addSides();
      const isOn = document.body.classList.toggle("side-by-side");
      toggles.forEach((button) => button.setAttribute("aria-pressed", isOn));
    });
  }

  byId("copy").addEventListener("click", async () => {
    const text = JSON.parse(byId("winning-prompt").textContent);
    try {
      await navigator.clipboard.writeText(text);
      byId("copied").textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(document.querySelector(".origins"));
      byId("copied").textContent = "The browser refused. The text is selected for you to copy.";
    }
  });

  for (const holder of document.querySelectorAll("[data-request]")) {
    const fill = async () => {
      const { lines, texts } = await data("requests");
      holder.textContent = texts[holder.dataset.request].map((at) => lines[at]).join("\n");
    };
    holder.parentElement.addEventListener("toggle", fill, { once: true });
  }
}
