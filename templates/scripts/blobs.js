"use strict";
// The page's bulk sits at its end, in gzip and base64, and is unpacked when first needed.

const byId = (id) => document.getElementById(id);
const parsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

async function unpack(name) {
  await parsed;
  const packed = atob(byId(`blob-${name}`).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const unpacked = {};
const data = (name) => (unpacked[name] ??= unpack(name).then((body) => body.json()));

// Children are nodes or strings, so a log's text is never parsed as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

for (const button of document.querySelectorAll("[data-download]")) {
  button.addEventListener("click", async () => {
    const href = URL.createObjectURL(await (await unpack(button.dataset.download)).blob());
    element("a", { href, download: button.dataset.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
