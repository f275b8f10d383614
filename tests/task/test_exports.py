"""Labels as other tools export them, from `init` to the rows of a task."""

import json

import pytest
from sklearn.metrics import cohen_kappa_score

import loop
from loop.axes.axis import AXIS_KINDS
from loop.runlog.setup import ObjectiveSettings
from loop.task.loading import load_task
from loop.task.spec import read_spec
from tests.tables.test_formats import as_lines, chat, parquet_bytes, studio_task
from tests.tickets import CUES, make_task, ticket_rows, write_csv

TICKETS = ticket_rows(36)
TOPICS = list(CUES)


@pytest.fixture
def task_of(tmp_path):
    def make(data, name="rows.jsonl", **options):
        if isinstance(data, str | bytes):
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
            data = tmp_path / name
        return load_task(loop.init(data, tmp_path / "task", **options), 0)

    return make


def labelled(cells, column="label"):
    """The tickets, with these cells over and over as their labels."""
    return [{"text": row["text"], column: cells[n % len(cells)]} for n, row in enumerate(TICKETS)]


def truth(task):
    """In the tickets' order, for those that were kept."""
    axis = task.spec.primary_axis
    by_text = {row.text: row.labels[axis] for part in task.rows.values() for row in part}
    return [by_text[row["text"]] for row in TICKETS if row["text"] in by_text]


def test_1_and_1_point_0_are_one_label(task_of):
    task = task_of(labelled(["0.0", "1.0", "0", "1", "1.0", "1.10"]))
    assert task.spec.axes["label"].labels == ["0", "1", "1.10"]
    assert "'0' and '0.0' are read as one label" in task.notices[0]


@pytest.mark.parametrize(
    "both",
    [
        "['a' 'b']",
        "['a'\n 'b']",
        "array(['a', 'b'], dtype=object)",
        "[np.str_('a'), np.str_('b')]",
        "('a', 'b')",
        "{'b', 'a'}",
        "[a, b]",
        "a,b",
        "b; a",
        "a|b",
    ],
)
def test_tags_are_read_however_they_were_printed(task_of, both):
    assert truth(task_of(labelled(["a", "b", both], "tags")))[:3] == [["a"], ["b"], ["a", "b"]]


def test_joined_labels_under_another_name_need_a_flag(task_of):
    rows = labelled(["1", "5", "1,5"], "grade")
    with pytest.raises(loop.LoopError, match="--multi grade if it is several, or --label grade"):
        task_of(rows)
    task = task_of(rows, label="grade")
    assert truth(task)[2] == "1,5" and "--multi" in task.notices[0]


def test_a_comma_inside_a_name_is_no_list(task_of):
    assert truth(task_of(labelled(["Sales, EU", "Sales, US"])))[0] == "Sales, EU"


def test_an_object_with_one_key_is_its_value(task_of):
    task = task_of(labelled([{"topic": name} for name in TOPICS]))
    assert (task.spec.primary_axis, truth(task)[:3]) == ("topic", TOPICS)


def test_an_object_with_more_keys_needs_a_path(task_of):
    rows = labelled([{"topic": name, "by": "kim"} for name in TOPICS])
    with pytest.raises(loop.LoopError, match=r"--label label\.by or --label label\.topic"):
        task_of(rows)
    assert truth(task_of(rows, label="label.topic"))[:3] == TOPICS


def one_hot_rows():
    return [
        {"text": row["text"]} | {name: n >> at & 1 for at, name in enumerate(TOPICS)}
        for n, row in enumerate(TICKETS)
    ]


@pytest.mark.parametrize("flag", [{"one_hot": ",".join(TOPICS)}, {"multi": TOPICS}])
def test_a_column_for_each_tag_is_one_axis(task_of, flag):
    with pytest.raises(loop.LoopError, match="--one-hot billing,login,shipping"):
        task_of(one_hot_rows())
    task = task_of(one_hot_rows(), **flag)
    assert len(task.spec.axes) == 1
    assert truth(task)[:4] == [[], ["billing"], ["login"], ["billing", "login"]]


@pytest.mark.parametrize(
    ("labels", "second"),
    [("", "billing"), ('labels = ["login", "billing"]', "billing"), ('labels = ["x", "y"]', "x")],
)
def test_one_hot_columns_meet_their_labels_by_name_or_else_in_order(tmp_path, labels, second):
    axis = f'role = "primary"\nkind = "multi"\none_hot = true\ncolumns = {TOPICS[:2]}\n{labels}'
    toml = f'name = "t"\ndata.train = "train.csv"\n[axes.tags]\n{axis}'
    assert truth(load_task(make_task(tmp_path, one_hot_rows(), task=toml), 0))[1] == [second]


def test_a_one_hot_cell_is_0_or_1(task_of):
    rows = one_hot_rows()
    rows[4]["login"] = 0.7
    with pytest.raises(loop.LoopError, match=r"row 5: '0\.7' in the column 'login' is not 0 or 1"):
        task_of(rows, one_hot=TOPICS)


@pytest.mark.parametrize(
    ("codes", "names", "expected"),
    [
        (["0", "1.0", "2"], "x,y,z", ["x", "y", "z"]),
        (["10", "9", "-1"], "x,y,z", ["z", "y", "x"]),
        (["1", "3", "3"], "x,y,z", ["x", "z", "z"]),
        (["0", "2", "y"], "x,y,z", ["x", "z", "y"]),
        (["b", "l", "l"], "l:x,b:y", ["y", "x", "x"]),
        (["[0]", "[0, 1]", "[]"], "x,y", [["x"], ["x", "y"], []]),
    ],
)
def test_codes_get_their_names(task_of, codes, names, expected):
    assert truth(task_of(labelled(codes), names=f"label={names}"))[:3] == expected


@pytest.mark.parametrize("codes", [["1", "2"], ["0", "1", "2", "3"]])
def test_names_that_could_fit_in_two_ways_or_none_are_refused(task_of, codes):
    with pytest.raises(loop.LoopError, match="Give each with its code"):
        task_of(labelled(codes), names="label=x,y,z")


def test_a_parquet_file_may_name_its_own_codes(task_of):
    features = {"info": {"features": {"label": {"names": TOPICS}, "text": {"dtype": "string"}}}}
    content = parquet_bytes(labelled([0, 1, 2]), {"huggingface": json.dumps(features)})
    assert truth(task_of(content, "rows.parquet"))[:3] == TOPICS


PATHS = {"text": "data.body", "label": "annotations.0.result.0.value.choices"}


@pytest.mark.parametrize("options", [{}, PATHS])
def test_a_label_studio_task_with_no_annotation_has_no_label(task_of, options):
    answers = [[{"tags": ["a", "b"]}], [{}], [], [{"tags": ["b"]}]]
    tasks = [studio_task(n, row["text"], *answers[n % 4]) for n, row in enumerate(TICKETS)]
    task = task_of(json.dumps(tasks), "export.json", **options)
    assert truth(task) == [["a", "b"], [], ["b"]] * 9


def test_an_export_of_spans_is_refused_as_that(task_of):
    tasks = [studio_task(n, row["text"], {}) for n, row in enumerate(TICKETS)]
    with pytest.raises(loop.LoopError, match="Label Studio export in which no annotation"):
        task_of(json.dumps(tasks), "export.json")


def chats(system=lambda _: "Sort the ticket.", earlier=lambda _: ()):
    return as_lines(
        chat("system", system(n), *earlier(n), "user", row["text"], "assistant", row["topic"])
        for n, row in enumerate(TICKETS)
    )


def test_a_chats_system_text_is_the_start_prompt(task_of):
    task = task_of(chats(earlier=lambda _: ("user", "my bill", "assistant", "billing")))
    assert task.prompt == "Sort the ticket.\n\nExamples:\nuser: my bill\nassistant: billing\n"
    assert truth(task)[:3] == TOPICS


def test_a_chats_own_earlier_turns_are_part_of_its_row(task_of):
    task = task_of(chats(earlier=lambda n: ("user", f"hello {n}", "assistant", "yes?")))
    assert (task.prompt, task.setup.text_columns) == ("Sort the ticket.\n", ["history", "text"])


@pytest.mark.parametrize(("turns", "column"), [(2, "text"), (4, "messages")])
def test_a_chat_may_have_its_label_beside_it(task_of, turns, column):
    records = [
        chat(*("user", row["text"], "assistant", f"We will see to {row['text']}")[:turns])
        | {"queue": row["topic"]}
        for row in TICKETS
    ]
    spec = task_of(as_lines(records)).spec
    assert (spec.texts, spec.primary_axis) == ([column], "queue")


def test_several_system_texts_need_a_flag(task_of):
    with pytest.raises(loop.LoopError, match=r"2 different system texts.*--prompt"):
        task_of(chats(system=lambda n: f"Version {n % 2}"))


def test_a_request_is_no_prompt(task_of, tmp_path):
    (request := tmp_path / "request.json").write_text(json.dumps(chat("user", "{{text}}")))
    with pytest.raises(loop.LoopError, match="--request"):
        task_of(labelled(TOPICS), prompt=request)


def test_a_new_scale_is_weighted_by_its_numbers(task_of):
    task = task_of(labelled(["5", "1", "2"], "stars"), ordinal="stars")
    assert (task.spec.objective.name, task.setup.axes["stars"].values) == (
        "weighted_kappa",
        [1, 2, 5],
    )
    axis = task.setup.open_primary_axis()
    true, given = list("112255"), list("125251")
    expected = cohen_kappa_score(true, given, labels=list("12345"), weights="quadratic")
    assert task.spec.objective.on(axis).score(true, given) == pytest.approx(expected)
    assert axis.mean_error(["1", "2", "2"], ["2", "5", None]) == pytest.approx(7 / 3)


def test_a_scale_without_values_has_equal_steps():
    def kappa(values):
        axis = AXIS_KINDS["ordinal"]("stars", list("125"), values)
        return ObjectiveSettings(name="weighted_kappa").on(axis).score(list("1255"), list("2251"))

    assert kappa(None) == kappa([0.1, 0.2, 0.3]) == kappa([30, 20, 10]) != kappa([1, 2, 5])


@pytest.mark.parametrize("column", ["customer_id", "userId", "Order ID"])
def test_a_column_of_groups_is_named_with_its_flag(tmp_path, column):
    rows = [row | {column: f"c{n // 4}"} for n, row in enumerate(labelled(TOPICS))]
    (notice,) = loop.check(loop.init(rows, tmp_path / "plain")).notices
    assert "--group" in notice and column in notice
    assert loop.check(loop.init(rows, tmp_path / "grouped", group=column)).notices == []


def test_a_task_is_private_unless_it_says_so(tmp_path):
    data = write_csv(tmp_path / "rows.csv", labelled(TOPICS))
    assert not read_spec(loop.init(data, tmp_path / "a")).data.public
    assert read_spec(loop.init(data, tmp_path / "b", public=True)).data.public


def test_the_default_model_can_read_the_rows(tmp_path):
    rows = [
        {"text": f"{['发票金额不对', '택배가 늦어요'][n % 2]} {chr(0x4E00 + n)}", "label": n % 2}
        for n in range(30)
    ]
    task = loop.init(rows, tmp_path / "task")
    assert "the default model is local:words" in loop.check(task).notices[-1]
    assert "--model local:words" in loop.check(task, model="local").notices[-1]
