"""The Python reference agrees with the objects that a user imports, and the page of errors with the source."""

import ast
import inspect
import re

import pytest

import retinue
import retinue.testing
from docs.manual import BLOCKS, PAGES, ROOT
from retinue_console.responses import refusal

EXPORTS = {name: getattr(module, name) for module in (retinue, retinue.testing) for name in module.__all__}
# Each heading of the reference, without "(function)", and the text below it.
ENTRIES = dict(re.findall(r"^####? ([\w.]+).*\n((?:(?!#).*\n)*)", PAGES["docs/python.md"].text, re.M))
BETWEEN_SERVICES = {"steered"}  # The worker acts on this code, and never passes it on.


def public_members(cls):
    names = {*vars(cls), *inspect.get_annotations(cls)}
    inherited = vars(retinue.Client).keys() - {"watch", "stream"} if cls is retinue.BlockingClient else set()
    return sorted(name for name in names - inherited if not name.startswith("_"))


def functions():
    for name, thing in EXPORTS.items():
        if not inspect.isclass(thing):
            yield name, thing
            continue
        for member in public_members(thing):
            if inspect.isroutine(function := getattr(thing, member, None)):
                yield f"{name}.{member}", function


def test_every_export_and_method_has_an_entry_with_some_words():
    for name in (*EXPORTS, *dict(functions()), *(name for name in ENTRIES if "." in name)):
        assert re.sub(r"(?s)```.*?```|(?m:^(\||See \[).*?$)", "", ENTRIES[name]).strip(), f"Give {name} a docstring."


@pytest.mark.parametrize("name", [name for name, thing in EXPORTS.items() if inspect.isclass(thing)])
def test_every_field_is_listed(name):
    fields = {member for member in public_members(EXPORTS[name]) if f"{name}.{member}" not in ENTRIES}
    assert fields <= set(re.findall(r"^(?:\| `|    )(\w+)[`:]", ENTRIES[name], re.M))


def parsed(block):
    """A function is shown with no body, and a constructor under its class's name."""
    block = re.sub(r"^class (\w+\()", r"def \1", block)
    return ast.parse(re.sub(r"(?m)^((?:async )?def .*\(\n(?: .*\n)+\).*|(?:async )?def .*)", r"\1: ...", block)).body


def test_each_signature_has_the_parameters_of_its_function():
    for name, function in functions():
        shown = parsed(re.search(r"(?s)```python signature\n(.*?)```", ENTRIES[name])[1])
        if len(shown) > 1:  # Overloads.
            continue
        # Without its annotations, the text can be run.
        for node in ast.walk(arguments := shown[0].args):
            node.annotation = None
        stand_in = eval(f"lambda {ast.unparse(arguments)}: None")
        real, documented = (
            [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values() if p.name != "self"]
            for each in (function, stand_in)
        )
        assert documented == real, name
        assert isinstance(shown[0], ast.AsyncFunctionDef) == inspect.iscoroutinefunction(function), name


def test_signatures_are_python_with_no_internal_names():
    blocks = [block for block in BLOCKS if block.language == "python signature"]
    assert {block.page for block in blocks} == {"docs/python.md"}
    for block in blocks:
        for node in ast.walk(ast.Module(parsed(block.code), [])):
            assert not isinstance(node, ast.Attribute) or ast.unparse(node) in ("os.PathLike", "threading.Event"), block


def codes_in_the_source():
    """Every text that is passed to a function or a class whose first parameter is `code: str`."""
    trees = [
        ast.parse(path.read_bytes()) for top in ("proto", "shared", "services") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]

    def takes_a_code(node):
        if isinstance(node, ast.FunctionDef):
            return [ast.unparse(each) for each in node.args.args if each.arg != "self"][:1] == ["code: str"]
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        constructors = [each for each in node.body if getattr(each, "name", "") == "__init__"]
        return [ast.unparse(each) for each in fields[:1]] == ["code: str"] or any(map(takes_a_code, constructors))

    makers = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef) and takes_a_code(node)}
    while heirs := {each.name for each in classes if makers & set(map(ast.unparse, each.bases))} - makers:
        makers |= heirs
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [code, _, *_]) if name in makers:
                yield from texts(code)
            case ast.Assign([ast.Name("code")], code):
                yield from texts(code)


def texts(expression):
    match expression:
        case ast.Constant(str(text)):
            yield text
        case ast.IfExp(_, one, other):
            yield from (*texts(one), *texts(other))


def rows_of_errors():
    for codes, second in re.findall(r"^\| (`[\w`, ]+`) \| (.*?) \|", PAGES["docs/errors.md"].text, re.M):
        yield from ((code, second) for code in re.findall(r"\w+", codes))


def test_the_page_of_errors_has_every_code_and_no_other():
    assert {code for code, _ in rows_of_errors()} == set(codes_in_the_source()) - BETWEEN_SERVICES


def test_the_page_of_errors_has_the_http_status_of_each_code():
    documented = {code: int(cell[-3:]) for code, cell in rows_of_errors() if re.fullmatch(r"[\d, ]+", cell)}
    for code, _ in rows_of_errors():
        assert documented.get(code, 400) == refusal(retinue.RetinueError(code, "")).status_code, code
