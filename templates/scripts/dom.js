"use strict";
// What the other scripts share. The page's bulk sits at its end, and is unpacked when first needed.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;

async function unpack(name) {
  await parsed;
  const packed = atob(byId(`blob-${name}`).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const unpacked = {};
const data = (name) => (unpacked[name] ??= unpack(name).then((body) => body.json()));

// One of the texts that pages/page.py's `pack_texts` stored, as lines.
async function storedLines(name, key) {
  const { lines, texts } = await data(name);
  return texts[key].map((at) => lines[at]);
}

// Children are nodes or strings, so a log's text is never parsed as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// This goes by most words. A browser goes by the first letter, which in an Arabic row may be a Latin name's.
function directionOf(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return 2 * words.filter((word) => /^[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/.test(word)).length > words.length ? "rtl" : "ltr";
}

// Adds to what this entry of the browser's history keeps across a reload.
const remember = (facts) => history.replaceState({ ...history.state, ...facts }, "");

// Keeps a field's value across a reload, also after a link within the page has made a new entry.
function keepValue(field) {
  const keep = () => remember({ [field.id]: field.value });
  field.value = history.state?.[field.id] ?? field.value;
  field.addEventListener("input", keep);
  addEventListener("hashchange", keep);
}
