// The buttons that copy a text or save a file.
{
  // A script element holds its text as JSON, which keeps every space and line end.
  const textOf = (node) => (node.matches("script") ? JSON.parse(node.textContent) : node.textContent);

  function save(blob, name) {
    const href = URL.createObjectURL(blob);
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  async function copy(button) {
    const source = byId(button.dataset.copy);
    const status = button.parentElement.querySelector("[role=status]");
    try {
      await navigator.clipboard.writeText(textOf(source));
      status.textContent = button.closest("details").querySelector("#text-lacks") ? "Copied the text only." : "Copied.";
    } catch {
      getSelection().selectAllChildren(source.closest("details").querySelector(".verbatim, #snippet"));
      status.textContent = "The browser refused. The text is selected for you to copy.";
    }
  }

  for (const button of all("[data-copy]")) button.addEventListener("click", () => copy(button));
  for (const button of all("[data-save]")) {
    button.addEventListener("click", () => save(new Blob([textOf(byId(button.dataset.save))]), button.dataset.name));
  }
  for (const button of all("[data-download]")) {
    button.addEventListener("click", async () => save(await (await unpack(button.dataset.download)).blob(), button.dataset.name));
  }

  // A site that was built without its address has one all the same, once it is served.
  if (byId("snippet") && location.protocol !== "file:") {
    byId("snippet").textContent = byId("snippet").textContent.replace(/src="(?!https?:)[^"]*"/, () => `src="${byId("compact").href}"`);
  }
}
