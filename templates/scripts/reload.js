// Only in the preview: reloads the page when a rebuild has changed it. Its place and folds are kept.
{
  const version = `"${document.currentScript.dataset.version}"`;
  setInterval(async () => {
    const reply = document.hidden ? null : await fetch(location.pathname, { method: "HEAD" }).catch(() => null);
    if (reply && reply.headers.get("ETag") !== version) location.reload();
  }, 700);
}
