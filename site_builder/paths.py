"""Where each file stands within a site."""

PAGES_FOLDER = "projects"
INDEX, FEATURED = "index.html", f"{PAGES_FOLDER}/loop-replay.html"
EMBED_ENDING = ".embed"


def page_path(name: str) -> str:
    return f"{PAGES_FOLDER}/runs/{name}.html"


def embed_path(name: str) -> str:
    return page_path(name + EMBED_ENDING)


def card_path(name: str) -> str:
    return f"{PAGES_FOLDER}/runs/{name}.png"


def log_path(name: str) -> str:
    return f"{PAGES_FOLDER}/runs/{name}.jsonl.gz"


def paths_of(name: str) -> list[str]:
    """Every file that one source may have."""
    return [path(name) for path in (page_path, embed_path, card_path, log_path)]


def page_beside(log: str) -> str:
    return log.removesuffix(".jsonl.gz") + ".html"
