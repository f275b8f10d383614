import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import loop
from loop.cli.main import app
from loop.evals.inputs.documents import digest_file
from loop.pins.git import highest
from tests.pins.repository import Repository, prompt, write_prompt

TAGS = ["v0.1.0", "v0.1.5", "0.2.0", "v1.2.0", "1.2.9", "v1.10.0", "v1.11.0-rc.1", "v2.0.0", "best"]


def text(context, **options):
    return loop.resolve("sort", context, **options).template


def write_manifest(entry, **more):
    manifest = {"version": "1.0", "prompts": {"mail": {"id": "sort", **entry}}, **more}
    Path("consumption.yaml").write_text(json.dumps(manifest))
    return "consumption.yaml"


@pytest.mark.parametrize(
    "wanted, tag",
    [
        ("^1.2.0", "v1.10.0"),
        ("~1.2.0", "1.2.9"),
        ("1.2.0", "v1.2.0"),
        ("^0.1.0", "v0.1.5"),
        ("^0", "0.2.0"),
        ("1.2.x", "1.2.9"),
        (">= 1 <1.10", "1.2.9"),
        ("^0.1 || ~1.2", "1.2.9"),
        ("*", "v2.0.0"),
        ("^0.0.1", None),
        (">2.0", None),
    ],
)
def test_a_range_gives_the_highest_stable_tag(wanted, tag):
    assert highest(TAGS, wanted) == tag


@given(st.lists(st.tuples(*[st.integers(1, 12)] * 3), min_size=1))
def test_a_caret_keeps_the_major_version(released):
    names = {".".join(map(str, version)): version for version in released}
    first = next(iter(names))
    expected = max(version for version in released if version[0] == names[first][0])
    assert names[highest(names, f"^{first}")] == expected


def test_the_workspace_prompt_is_rendered_and_follows_edits(application):
    file = write_prompt(application, "Sort {{mail}} for {{whom}}")
    template, metadata = loop.resolve("sort", None, {"mail": "{{whom}}"}, model_ids=["m"])
    assert template == "Sort {{whom}} for {{whom}}"
    assert metadata["prompt_digest"] == digest_file(file)
    assert (metadata["verification"], metadata["model_ids"]) == ("unverified", ["m"])
    write_prompt(application, [{"role": "user", "content": "{{mail}}"}])
    assert text(None, variables={"mail": "hi"}) == [{"role": "user", "content": "hi"}]
    write_prompt(application, "From {{Sent by}}")
    assert text(None, variables={"Sent by": "Ada"}) == "From Ada"


def test_a_quick_eval_is_the_last_place_looked_in(application):
    quick = {"id": "sort", "prompt": "quick", "cases": [{"case_id": "a", "inputs": {}}]}
    write_prompt(application, "", "evals/sort.yaml").write_text(json.dumps(quick))
    assert text(None) == "quick"
    write_prompt(application, "foldered", "prompts/sort/prompt.json")
    assert text(None) == "foldered"


def test_local_pins_and_the_file_that_hides_them(repository, monkeypatch):
    first = repository.release("v1.0.0")
    repository.release("v1.1.0")
    repository.release("v2.0.0")
    file = write_prompt(repository.root, "edited")
    monkeypatch.chdir(repository.root / "promptops")
    with pytest.warns(UserWarning, match="hides the pin v1.0.0"):
        assert text("v1.0.0") == "edited"
    result = CliRunner().invoke(app, ["resolve", "sort", "--pin", "v1.0.0"])
    assert result.stdout == "edited\n" and "hides the pin" in result.stderr
    assert text("semver:^1.0.0", workspace=False) == "v1.1.0"
    file.unlink()
    assert [text(pin) for pin in (first, first[:8], "v1.0.0")] == ["v1.0.0"] * 3
    assert text("main") == "v2.0.0"
    for pin, cause in [("v9", "no commit"), ("semver:^3", "no stable tag"), ("^1", "semver:")]:
        with pytest.raises(loop.LoopError, match=cause):
            text(pin)


def test_a_remote_range_moves_and_a_remote_tag_is_kept(repository):
    first = repository.release("v1.0.0")
    url = f"git+{repository.root.as_uri()}"
    assert [text(f"{url}#{ref}") for ref in ("semver:^1", "v1.0.0")] == ["v1.0.0"] * 2
    repository.release("v1.1.0")
    assert (text(f"{url}#semver:^1"), text(f"{url}#{first[:10]}")) == ("v1.1.0", "v1.0.0")
    shutil.rmtree(repository.root)
    assert loop.resolve("sort", f"{url}#v1.0.0").metadata["provenance"]["commit"] == first
    with pytest.warns(UserWarning, match="last time"):
        assert text(f"{url}#semver:^1") == "v1.1.0"
    with pytest.raises(loop.LoopError):
        text(f"{url}#v1.0.0", refresh=True)


@pytest.mark.parametrize(("remote", "default"), [("sha256", "sha1"), ("sha1", "sha256")])
def test_a_remote_may_name_its_objects_by_either_hash(tmp_path, monkeypatch, remote, default):
    repository = Repository(tmp_path / "remote", f"--object-format={remote}")
    commit = repository.release("v1.0.0")
    monkeypatch.setenv("GIT_DEFAULT_HASH", default)
    url = f"git+{repository.root.as_uri()}"
    assert [text(f"{url}#{ref}") for ref in ("main", "semver:^1", commit)] == ["v1.0.0"] * 3


def test_a_package_replaces_only_a_package(application):
    file = write_prompt(application, "first")
    Path("package.json").write_text(mine := '{"name": "app", "version": "1.0.0"}')
    with pytest.raises(loop.LoopError, match="is not a prompt package"):
        loop.package("sort", "package.json")
    assert Path("package.json").read_text() == mine
    loop.package("sort", "out.json", version="1")
    file.write_text(json.dumps(prompt("second")))
    loop.package("sort", "out.json")
    assert "second" in Path("out.json").read_text()


def test_an_altered_cache_entry_is_fetched_again(repository):
    repository.release("v1.0.0")
    pin = f"git+{repository.root}#v1.0.0"
    text(pin)
    for entry in Path(os.environ["LOOP_CACHE_DIR"]).rglob("*.json"):
        entry.write_text(entry.read_text().replace('"template": "v1.0.0"', '"template": "other"'))
    assert text(pin) == "v1.0.0"


def test_a_pin_cannot_name_a_program_to_run(application):
    for pin in ("git+ext::touch ran#main", "git+--upload-pack=touch ran#main", "--output=ran"):
        with pytest.raises(loop.LoopError):
            text(pin)
    assert not [*application.iterdir()]


def test_a_manifest_gives_the_id_the_pin_the_model_and_the_override(repository):
    repository.release("v1.0.0")
    entry = {"pin": f"git+{repository.root}#v1.0.0"}
    template, metadata = loop.resolve("mail", write_manifest(entry, defaults={"model": "m"}))
    assert (template, metadata["model_ids"]) == ("v1.0.0", ["m"])
    Path("mine.json").write_text(json.dumps(prompt("mine")))
    with pytest.warns(UserWarning, match="override"):
        assert loop.resolve("mail", write_manifest(entry | {"override": "mine.json"}))[0] == "mine"
    assert text("mine.json") == "mine"


@pytest.mark.parametrize(
    "alias, entry, cause",
    [
        ("mail", {"pinn": "v1"}, "consumption.yaml:1: prompts.mail.pinn: unknown key"),
        ("mail", {"require_verification": True}, "signatures are not supported"),
        ("mail", {"override": "gone.yaml"}, "gone.yaml: no such file"),
        ("mail", {"id": "../../secret"}, "not a prompt's id"),
        ("mail", {"pin": "sha256:abc"}, "64 lowercase hex"),
        ("other", {}, "gives it no pin"),
    ],
)
def test_a_bad_manifest_names_its_fault(alias, entry, cause):
    with pytest.raises(loop.LoopError, match=cause):
        loop.resolve(alias, write_manifest(entry))


def test_a_package_is_pinned_by_its_digest_which_is_checked(application):
    file = write_prompt(application, "packed")
    with pytest.raises(loop.LoopError):
        loop.package(["sort", "missing"], "out.json")
    assert not Path("out.json").exists()
    result = loop.package(["sort"], "out.json", version="1.0.0")
    assert result.digest == digest_file(Path("out.json"))
    file.unlink()
    assert text(result.digest) == text(None, pin="out.json") == "packed"
    [stored] = (Path.home() / ".promptops/cache").iterdir()
    stored.write_text(stored.read_text().replace("packed", "other"))
    with pytest.raises(loop.LoopError, match="has the digest"):
        text(result.digest)


def test_a_cached_prompt_loads_no_heavy_library(repository):
    repository.release("v1.0.0")
    loop.resolve("mail", write_manifest({"pin": f"git+{repository.root}#v1.0.0"}))
    program = "import loop, sys; loop.resolve('mail', 'consumption.yaml'); print(*sys.modules)"
    source = {"PYTHONPATH": str(Path(loop.__file__).parent.parent)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=os.environ | source)
    assert not {b"pydantic", b"yaml", b"numpy", b"ssl", b"dataclasses"} & set(loaded.split())
