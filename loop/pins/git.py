"""Reads a prompt out of a Git commit, and picks the highest version in a range.

Nothing is checked out, so no hook or filter can run. Ranges are written as npm writes them: `^1.2`,
`~1.2.0`, `1.x`, `>=1.2 <2` or `^1 || ^2`.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import nodesemver
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from loop.errors import LoopError
from loop.pins.reading import (
    Found,
    Unreachable,
    prompt_paths,
    read_bytes,
    recall,
    remember,
)
from loop.redaction import without_secrets

_LONGEST_RANGE = 256

_SECONDS = 120
_RANGE = "semver:"
_TAGS = "refs/tags/"
# Git's other transports run a program that the URL names.
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "GIT_TERMINAL_PROMPT": "0"}


def is_exact(wanted: str) -> bool:
    """Tells whether a range names one stable version."""
    version = nodesemver.parse(wanted, loose=False)
    return version is not None and not version.prerelease


def highest(names: Iterable[str], wanted: str) -> str | None:
    """Returns the name of the highest stable version in a range. Other names are passed over."""
    spaced = wanted.replace(",", " ").strip()
    if not 0 < len(spaced) <= _LONGEST_RANGE or not nodesemver.valid_range(spaced, loose=False):
        raise LoopError(f"{wanted!r} is not a version range such as ^1.2.0, ~1.2.0 or 1.2.0")
    found: str | None = nodesemver.max_satisfying([*filter(is_exact, names)], spaced, loose=False)
    return found


def is_python_version(text: str) -> bool:
    """Tells whether PyPI would take this version, such as `1.3` or `1.2.0.post1`."""
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def highest_python(names: Iterable[str], wanted: str) -> str | None:
    """Returns the highest match in PyPI's order. A range is npm's, unless it can only be pip's."""
    stable = [name for name in filter(is_python_version, names) if not Version(name).is_prerelease]
    for name in sorted(stable, key=Version, reverse=True):
        version = Version(name)
        if any(operator in wanted for operator in ("~=", "!=", "==")):
            if version in SpecifierSet(wanted):
                return name
        elif highest([f"{version.major}.{version.minor}.{version.micro}"], wanted):
            return name
    return None


class _GitFailed(LoopError):
    pass


def from_local(root: Path, ref: str, prompt_id: str) -> Found:
    _check_ref(ref)
    name = ref
    if ref.startswith(_RANGE):
        tags = _git(root, "tag", "--list", "--no-column").decode(errors="replace").split()
        name = _TAGS + _highest_tag(tags, ref, "this repository")
    answer = _git(root, "cat-file", "--batch-check", given=f"{name}^{{commit}}\n").split()
    if answer[1:2] != [b"commit"]:
        raise LoopError(f"this repository has no commit, tag or branch {ref}")
    commit = answer[0].decode()
    provenance = {"ref": name.removeprefix(_TAGS), "commit": commit}
    return Found(_prompt_at(root, "./", provenance, prompt_id), provenance)


def from_remote(url: str, ref: str, prompt_id: str, last: Found | None) -> Found:
    """Fetches a prompt from a remote.

    `last`, the earlier answer, is reused if its commit stands.
    """
    import tempfile

    _check_ref(ref)
    if not url or url.startswith("-"):
        raise LoopError("a git pin is written git+URL#REF")
    url = str(Path(url).resolve()) if Path(url).exists() else url
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch)
        commits = _remote_refs(store, url)
        # A repository can only fetch objects that are named by its own kind of hash.
        hashing = "sha256" if any(len(commit) == 64 for commit in commits.values()) else "sha1"
        _git(store, "init", "--bare", "-q", "--template=", f"--object-format={hashing}", bare=True)
        name = _remote_name(commits, ref, without_secrets(url))
        is_tag = name.startswith(_TAGS) and not ref.startswith(_RANGE)
        fixed = is_tag or name not in commits or is_exact(ref.removeprefix(_RANGE))
        provenance = {"ref": name.removeprefix(_TAGS).removeprefix("refs/heads/")}
        if last and last.provenance["commit"] == commits.get(name):
            return Found(last.prompt, last.provenance | provenance, fixed)
        provenance["commit"] = _fetch(store, url, name, is_listed=name in commits)
        return Found(_prompt_at(store, "", provenance, prompt_id), provenance, fixed)


def _check_ref(ref: str) -> None:
    if ref.startswith(_RANGE):
        return
    if ref.startswith(("^", "~", ">", "<")):
        raise LoopError(f"a range needs its prefix: {_RANGE}{ref}")
    if not re.fullmatch(r"\w[\w./@+~^-]*", ref):
        raise LoopError(f"{without_secrets(ref)!r} is not a commit, a tag, a branch or another pin")


def _highest_tag(tags: list[str], ref: str, where: str) -> str:
    """Picks the tag for a range, and caches it, since the version library is slow to load."""
    if not (tag := recall("range", ref, *tags)):
        if (tag := highest(tags, ref.removeprefix(_RANGE))) is None:
            raise LoopError(f"no stable tag of {where} matches {ref}")
        remember(tag, "range", ref, *tags)
    return str(tag)


def _remote_refs(store: Path, url: str) -> dict[str, str]:
    try:
        listing = _git(store, "ls-remote", "--", url, bare=True).decode(errors="replace")
    except _GitFailed as error:
        raise Unreachable(f"{without_secrets(url)}: {error}") from None
    # An annotated tag is listed twice, the second time with its commit.
    pairs = (line.split("\t") for line in listing.splitlines())
    return {name.removesuffix("^{}"): commit for commit, name in pairs}


def _remote_name(commits: dict[str, str], ref: str, where: str) -> str:
    if ref.startswith(_RANGE):
        tags = [name.removeprefix(_TAGS) for name in commits if name.startswith(_TAGS)]
        return _TAGS + _highest_tag(tags, ref, where)
    # A branch that is named like a whole commit must not stand in for it.
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref):
        for name in (ref, _TAGS + ref, f"refs/heads/{ref}"):
            if name in commits:
                return name
    if not re.fullmatch(r"[0-9a-f]{4,64}", ref):
        raise LoopError(f"{where} has no tag or branch {ref}")
    return ref


def _fetch(store: Path, url: str, name: str, is_listed: bool) -> str:
    """Fetches a ref and returns its commit.

    Not every server hands out a commit by its hash alone.
    """
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    if is_listed:
        _git(store, *fetch, "--depth=1", "--", url, name, bare=True)
    else:
        _git(store, *fetch, "--", url, "refs/*:refs/fetched/*", bare=True)
    wanted = f"{'FETCH_HEAD' if is_listed else name}^{{commit}}\n"
    answer = _git(store, "cat-file", "--batch-check", given=wanted, bare=True).split()
    if answer[1:2] != [b"commit"]:
        raise LoopError(f"{without_secrets(url)} has no commit {name}")
    return answer[0].decode()


def _prompt_at(
    folder: Path, prefix: str, provenance: dict[str, str], prompt_id: str
) -> dict[str, object]:
    paths = prompt_paths(prompt_id)
    names = "".join(f"{provenance['commit']}:{prefix}{path}\n" for path in paths)
    answers = _git(folder, "cat-file", "--batch", given=names, bare=not prefix)
    for path in paths:
        header, _, answers = answers.partition(b"\n")
        if blob := re.fullmatch(rb"[0-9a-f]+ blob (\d+)", header):
            name = f"{provenance['ref']}:{path}"
            return read_bytes(name, answers[: int(blob[1])], "prompt").as_prompt()
    raise LoopError(f"{provenance['ref']} has no {paths[0]}")


def _git(folder: Path, *arguments: str, given: str = "", bare: bool = False) -> bytes:
    """Runs git in a folder. With `bare`, that is the repository, whatever the environment says."""
    try:
        done = subprocess.run(
            ["git", *(["--git-dir=."] if bare else []), *arguments],
            cwd=folder,
            env=os.environ | _ENVIRONMENT,
            input=given.encode(),
            capture_output=True,
            timeout=_SECONDS,
        )
    except FileNotFoundError:
        raise LoopError("this pin needs git, which is not installed") from None
    except subprocess.TimeoutExpired:
        raise _GitFailed(f"git gave no answer in {_SECONDS} seconds") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise _GitFailed(without_secrets(complaint).replace("fatal:", "git:", 1))
    return done.stdout
