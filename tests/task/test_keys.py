"""The keys of a task file beyond one text, one label and a random split."""

import json
from datetime import date, timedelta

import pytest

import loop
from loop.runlog.reader import read_log
from loop.task.loading import load_task
from tests.fake_api import Says
from tests.tickets import CUES, PROMPT, TASK, make_task, ticket_rows, write_csv


def task_with(folder, top="", tables="", axis="", rows=None, prompt=PROMPT, test=True, **files):
    toml = top + "\n" + TASK.replace('role = "primary"', f'role = "primary"\n{axis}') + tables
    train = rows or [
        row | {"subject": "{{text}} {a}", "why": f"note-{row['id']}!"} for row in ticket_rows(36)
    ]
    held_out = [row | {"subject": "s", "why": f"note-{row['id']}!"} for row in ticket_rows(12, "h")]
    make_task(
        folder, train, held_out, prompt, toml if test else toml.replace('test = "test.csv"', "")
    )
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def homes(task):
    return {row.id: split for split, rows in load_task(task, 42).rows.items() for row in rows}


BOTH = 'text_columns = ["subject", "text"]'


@pytest.mark.parametrize(
    ("keys", "system", "opening"),
    [
        ({"top": BOTH}, PROMPT, "subject:\n{{text}} {a}\n\ntext:\n"),
        (
            {"top": f'{BOTH}\ntemplate = "m"', "m": "[{{subject}}] {{ text }}"},
            PROMPT,
            "[{{text}} {a}] ",
        ),
        ({"top": BOTH, "prompt": "{{subject}}|{{text}}\n" + PROMPT}, "", "{{text}} {a}|"),
    ],
)
def test_columns_reach_the_model_with_their_braces_as_text(api, tmp_path, keys, system, opening):
    task = task_with(tmp_path / "t", **keys)
    assert loop.verify(
        loop.run(task, model="anthropic", max_iterations=0, out=tmp_path / "run.jsonl")
    )
    assert api.calls[0].system == system and api.calls[0].user.startswith(opening)


def test_a_released_task_sends_its_placeholder_as_it_did_and_says_so(tmp_path):
    task = load_task(task_with(tmp_path, prompt=PROMPT + "\n{{text}}"), 0)
    assert not task.setup.prompt_is_message and "sent unfilled" in task.notices[0]


def test_notes_reach_the_proposer_for_a_alone_and_never_the_classifier(api, tmp_path):
    task = task_with(tmp_path / "t", 'notes_column = "why"')
    log = read_log(loop.run(task, model="anthropic", max_iterations=1, out=tmp_path / "run.jsonl"))
    assert ["note-" in json.dumps(call.body) for call in api.calls] == [
        c.is_proposal for c in api.calls
    ]
    held_out = [row.id for split in "BC" for row in log.metadata.rows[split]]
    assert not [name for name in held_out if f"note-{name}!" in log.path.read_text()]


def test_the_users_own_schema_and_sampling_are_sent_as_they_are(api, tmp_path):
    inner = {"type": "object", "properties": {"topic": {"enum": list(CUES)}}}
    schema = {"type": "object", "properties": {"result": inner, "tone": {"type": "string"}}}
    reply = '[reply]\nschema = "s"\nmax_tokens = 77\ntemperature = 0.5'
    task = task_with(
        tmp_path / "t", tables=reply, axis='reply_field = "result.topic"', s=json.dumps(schema)
    )
    api.script = lambda call: Says('{"result": {"topic": "login"}, "tone": "calm"}')
    assert loop.classify("hello", task=task, model="openai:toy") == {
        "topic": "login",
        "tone": "calm",
    }
    (call,) = api.calls
    assert (call.schema, call.body["max_tokens"], call.body["temperature"]) == (schema, 77, 0.5)


@pytest.mark.parametrize("prompt", [PROMPT, PROMPT + "\nAnswer in JSON."])
def test_json_is_asked_for_in_words_once(api, tmp_path, prompt):
    task = task_with(tmp_path / "t", tables='[reply]\nformat = "json"', prompt=prompt)
    api.script = lambda call: Says('So: {"topic": "login"}')
    assert loop.classify("hello", task=task, model="anthropic")["topic"] == "login"
    (call,) = api.calls
    assert call.schema is None and "JSON" in call.system
    assert (call.system == prompt) == ("JSON" in prompt)


TEXT = '[reply]\nformat = "text"'


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"top": 'text_columns = ["subjcet", "text"]'}, "no column 'subjcet'"),
        ({"top": 'text_columns = ["topic", "text"]'}, "holds answers"),
        ({"top": f'{BOTH}\ntemplate = "m"', "m": "{{subjcet}} {{text}}"}, "subjcet"),
        ({"top": BOTH, "prompt": PROMPT + "\n{{txet}}"}, "txet"),
        ({"top": 'group_column = "custmer"'}, "no column 'custmer'"),
        ({"top": 'time_column = "subject"'}, "row 2: in subject"),
        ({"top": 'split_column = "tone"'}, "names no split"),
        ({"top": "deep = " + "[" * 2000 + "]" * 2000}, "nested"),
        ({"tables": '[objective]\nname = "acuracy"'}, "not one of macro_f1"),
        ({"tables": '[objective]\nname = "recall"\nlabel = "logn"'}, "did you mean 'login'"),
        ({"tables": '[objective]\nname = "weighted_kappa"'}, "kind ordinal"),
        ({"tables": "[objective]\nfloors = { login = { recal = 0.9 } }"}, "recal"),
        ({"tables": "[objective]\nlable = 1"}, "lable: unknown key"),
        ({"tables": "[reply]\nmax_tokns = 1"}, "max_tokns: unknown key"),
        ({"axis": 'knid = "multi"'}, "knid: unknown key"),
        ({"tables": TEXT, "axis": "reply_pattern = '(login'"}, "not a regular expression"),
        ({"tables": TEXT, "axis": "reply_pattern = 'login'"}, "needs a group"),
        ({"tables": TEXT, "axis": "reply_pattern = '(logn|billing)'"}, "'logn'"),
        ({"axis": "reply_pattern = '(.+)'"}, 'format = "text"'),
        (
            {"tables": '[reply]\nschema = "s"', "s": '{"properties": {"topc": {}}}'},
            "has no 'topic'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_an_error_before_any_call(api, tmp_path, keys, cause):
    with pytest.raises(loop.LoopError, match=cause):
        loop.run(task_with(tmp_path / "t", **keys), model="anthropic", out=tmp_path / "run.jsonl")
    assert api.calls == [] and not (tmp_path / "run.jsonl").exists()


@pytest.mark.parametrize("size", [2, 12])
def test_a_group_stays_in_one_split(tmp_path, size):
    rows = [row | {"who": f"c{at // size}"} for at, row in enumerate(ticket_rows(120))]
    home = homes(task_with(tmp_path, 'group_column = "who"', rows=rows, test=False))
    assert len({(row["who"], home[row["id"]]) for row in rows}) == 120 // size
    assert 12 <= list(home.values()).count("C") <= 36


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y 09:30", "%b %d, %Y", "%j"])
def test_the_oldest_rows_are_a_and_the_newest_c(tmp_path, written):
    days = [date(2026, 1, 1) + timedelta(3 * at) for at in range(50)]
    rows = [
        row | {"at": day.strftime(written)} for row, day in zip(ticket_rows(50), days, strict=True)
    ]
    home = homes(task_with(tmp_path, 'time_column = "at"', rows=rows[::-1], test=False))
    assert "".join(home[row["id"]] for row in rows) == "A" * 28 + "B" * 12 + "C" * 10


def test_a_date_that_could_be_either_way_round_is_not_guessed(tmp_path):
    rows = [row | {"at": f"0{1 + at % 9}/02/2026"} for at, row in enumerate(ticket_rows(36))]
    with pytest.raises(loop.LoopError, match="day or the month first"):
        homes(task_with(tmp_path, 'time_column = "at"', rows=rows))


def test_a_ready_split_is_kept(tmp_path):
    names = ["Train"] * 24 + ["validation"] * 6 + ["C"] * 6
    rows = [row | {"part": name} for row, name in zip(ticket_rows(36), names, strict=True)]
    home = homes(task_with(tmp_path, 'split_column = "part"', rows=rows, test=False))
    assert "".join(home[row["id"]] for row in rows) == "A" * 24 + "B" * 6 + "C" * 6


def test_labels_as_lists_of_one_and_in_two_spellings(tmp_path):
    rows = [{"text": row["text"], "label": [row["topic"]]} for row in ticket_rows(36)]
    rows += [
        {"text": "none", "label": []},
        {"text": "one", "label": "Login"},
        {"text": "2", "label": "login "},
    ]
    preview = loop.check(loop.init(rows, tmp_path / "t"))
    assert (list(preview.labels), preview.rows) == (list(CUES), 38)
    assert "left out row 37" in preview.notices[0] and "read as one label" in preview.notices[1]


def test_labels_that_train_never_has(tmp_path):
    train = write_csv(tmp_path / "train.csv", ticket_rows(36))

    def check(name, relabel):
        test = [row | {"topic": relabel(row["topic"])} for row in ticket_rows(12, "h")]
        return loop.check(loop.init(train, tmp_path / name, label="topic", test=test))

    assert "'parcels'" in check("some", lambda x: x.replace("shipping", "parcels")).notices[0]
    with pytest.raises(loop.LoopError, match="would mean nothing"):
        check("all", lambda label: str(len(label)))


def test_a_scale_is_kept_in_its_order(tmp_path):
    rows = [
        {"text": row["text"], "stars": [10, 2, 1][at % 3]}
        for at, row in enumerate(ticket_rows(150))
    ]
    task = loop.init(rows, tmp_path / "t", label="stars", objective="weighted_kappa")
    log = loop.run(task, model="local:words", out=tmp_path / "run.jsonl")
    assert read_log(log).metadata.axes["stars"].labels == ["1", "2", "10"]
    report = loop.report(log)
    assert (report.verdict, report.verification.ok) == ("improved", True)
    assert "weighted kappa rose" in report.headline


def test_texts_unlike_the_tuning_rows_draw_a_warning(shared_data, monkeypatch):
    monkeypatch.setenv("LOOP_DATA_DIR", str(shared_data))
    assert "unlike" in loop.check("defense-news-public").notices[-1]
    assert loop.check("defense-news").notices == []


def test_init_names_what_is_in_its_way(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(loop.LoopError, match="taken is a file"):
        loop.init(ticket_rows(36), tmp_path / "taken" / "task", label="topic")
