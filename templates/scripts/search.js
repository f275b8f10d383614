// Finds every word of a query, whatever its case, accents, spacing or style of quotes and dashes.

const searchable = (text) =>
  text
    .replace(/[‘’‚‛ʼ′`´]/g, "'")
    .replace(/[“”„‟″«»]/g, '"')
    .replace(/[‐-―−]/g, "-")
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase();

// Gives a test that takes a function, so that an empty query prepares no text.
function matcher(query) {
  const terms = searchable(query).split(/\s+/).filter(Boolean);
  return (getText) => terms.every((term) => getText().includes(term));
}
