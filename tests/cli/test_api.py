import ast
import inspect
import pkgutil
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import grimp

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


def test_no_module_hides_a_public_function():
    assert not {module.name for module in pkgutil.iter_modules(loop.__path__)} & set(loop.__all__)


def test_no_modules_import_each_other():
    graph = grimp.build_graph("loop", "site_builder", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_every_setting_of_a_run_is_in_its_signature():
    assert {"seed", "token_budget", "max_iterations"} < set(inspect.signature(loop.run).parameters)
