import ast
from importlib import import_module
from pathlib import Path

import loop


def test_type_checkers_see_the_names_that_programs_get():
    stub = ast.parse(Path(loop.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    *imports, exported = stub.body[1:]
    declared = {
        name.asname or name.name: getattr(import_module(line.module), name.name)
        for line in imports
        for name in line.names
    }
    assert declared == {name: getattr(loop, name) for name in loop.__all__}
    assert sorted(ast.literal_eval(exported.value)) == loop.__all__
