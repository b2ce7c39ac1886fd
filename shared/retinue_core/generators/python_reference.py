"""docs/python.md: the reference of `retinue` and `retinue.testing`, from their signatures, docstrings and comments.

The source is read and never imported, so the page is the same on every version of Python. A field is described by the
comment at the end of its line, or by a docstring on the next line.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import griffe

Annotation = str | griffe.Expr | None

WIDTH = 100  # Of a signature, which a git host does not wrap.
LONGEST_ALIAS = 70  # A type alias is spelled out where it is used, unless that takes more characters than this.
_MODULES = ("retinue", "retinue.testing")
_FIXTURES = "retinue.testing.plugin"
_PACKAGES = ("retinue_proto", "retinue_core", "retinue", "retinue_embedded")
_SHOWN_AS = {"retinue_embedded.runs.Call": "RunCall"}  # An agent's `Call` has that heading.
_INTRODUCTION = """\
<!-- `make schemas` writes this page from the source. Edit the docstrings, not the page. -->

# Python reference

This page lists everything that `retinue` and `retinue.testing` export. A project declares its code on an [`App`](#app),
a Python agent acts through its [`Context`](#context), and other programs start and follow work with a
[`Client`](#client). The `retinue_*` packages are internal.

The [tutorial](tutorial.md) shows these in use. [Projects](projects.md#agent-files) lists the fields of an agent file,
and [Errors](errors.md) explains each error code.
"""
_TYPES = """\
## Types in signatures

Methods take or return these types. `retinue` does not export their names, so use the values without importing them.
Times are RFC 3339 text in UTC. The pages on [verbs](subjects.md#verbs), [sessions](sessions.md),
[people](people.md), [threads](threads.md) and [schedules](schedules.md) say more about the fields of each reply.
"""


def python_reference(root: Path) -> str:
    loader = griffe.GriffeLoader(
        search_paths=[root / folder for folder in ("proto", "shared", "services")], allow_inspection=False
    )
    for package in _PACKAGES:
        loader.load(package, try_relative_path=False)
    return _Page(loader.modules_collection).text()


class _Page:
    def __init__(self, modules: griffe.ModulesCollection) -> None:
        self._modules = modules
        self._exports = {
            name: [self._find(f"{name}.{each}") for each in sorted(map(str, modules[name].exports), key=str.lower)]
            for name in _MODULES
        }
        self._exported = {each.path for exports in self._exports.values() for each in exports}
        self._others: dict[str, griffe.Object] = {}  # The types that a signature names and no module exports.

    def text(self) -> str:
        fixtures = [each for each in self._modules[_FIXTURES].members.values() if not each.is_alias]
        sections = {f"`{module}`": exports for module, exports in self._exports.items()} | {"pytest": fixtures}
        index = (f"| {title} | {', '.join(map(_link, things))} |" for title, things in sections.items())
        parts = [_INTRODUCTION, _table(("From", "Names"), index)]
        for module, exports in self._exports.items():
            parts += [f"## {module}", _docstring(self._modules[module])]
            parts += (part for each in exports for part in self._entry(each))
        parts += ["## pytest fixtures", _docstring(self._modules[_FIXTURES])]
        parts += (part for each in fixtures for part in (f"### {_heading(each)}", _docstring(each)))
        entries: dict[str, list[str]] = {}
        while unwritten := [each for name, each in self._others.items() if name not in entries]:
            entries |= {_name(each): list(self._entry(each)) for each in unwritten}
        parts += [_TYPES, *(part for name in sorted(entries) for part in entries[name])]
        return "\n\n".join(part.strip() for part in parts if part) + "\n"

    def _entry(self, thing: griffe.Object) -> Iterator[str]:
        yield f"### {_heading(thing)}"
        if isinstance(thing, griffe.Function):
            yield from self._function(thing)
            return
        if isinstance(thing, griffe.Attribute):
            yield _block([_alias(thing.name, self._code(thing.value))])
            yield self._see([thing.value])
            return
        assert isinstance(thing, griffe.Class)
        initializer = thing.members.get("__init__")
        # That of a dataclass has no line, and would repeat the table of fields.
        is_written = isinstance(initializer, griffe.Function) and initializer.lineno and len(initializer.parameters) > 1
        if is_written and thing.path in self._exported:
            yield _block([self._signature(thing["__init__"])])
        yield _docstring(thing)
        owners: list[griffe.Object] = [thing]
        for base in thing.resolved_bases:
            if base.path in self._exported:
                yield f"It is a subclass of {_link(base)}, and has those fields too."
            else:
                owners.insert(0, base)
        members = [each for owner in owners for name, each in owner.members.items() if not name.startswith("_")]
        if fields := [each for each in members if isinstance(each, griffe.Attribute)]:
            yield from self._fields(thing, fields)
        methods = [each for each in members if isinstance(each, griffe.Function) and each.parent is thing]
        if len(methods) > 5:
            yield _links("Methods:", methods)
        for method in methods:
            yield f"#### {_heading(method)}"
            yield from self._function(method)

    def _function(self, function: griffe.Function) -> Iterator[str]:
        forms = function.overloads or [function]
        yield _block(map(self._signature, forms))
        yield _docstring(function)
        yield self._see(each for form in forms for each in (*(p.annotation for p in form.parameters), form.returns))

    def _fields(self, owner: griffe.Class, fields: list[griffe.Attribute]) -> Iterator[str]:
        """A table if every field is described. Otherwise the declarations, with what comments they have."""
        if not all(map(_meaning, fields)):
            lines = (f"    {each.name}: {self._code(_type(each))}  # {_comment(each)}" for each in fields)
            yield _block([f"class {_name(owner)}:", *(line.removesuffix("  # ") for line in lines)])
        else:
            columns = {
                "Field": [f"`{each.name}`" for each in fields],
                "Type": [f"`{self._code(_type(each))}`" for each in fields],
                "Default": [self._default(each) if owner.path in self._exported else "" for each in fields],
                "Meaning": [_meaning(each) for each in fields],
            }
            columns = {title: cells for title, cells in columns.items() if any(cells)}
            rows = ([cell.replace("|", r"\|") for cell in row] for row in zip(*columns.values(), strict=True))
            yield _table(list(columns), (f"| {' | '.join(row)} |" for row in rows))
        yield self._see(map(_type, fields))

    def _see(self, annotations: Iterable[Annotation]) -> str:
        pieces = (piece for each in annotations for piece in self._pieces(each))
        types = {each.path: each for each in pieces if not isinstance(each, str)}
        return _links("See", types.values()) if types else ""

    def _signature(self, function: griffe.Function) -> str:
        kinds = griffe.ParameterKind
        given = [each for each in function.parameters if each.name not in ("self", "cls")]
        words = []
        for before, each in zip([None, *given], given, strict=False):
            if before and before.kind == kinds.positional_only != each.kind:
                words.append("/")
            if each.kind == kinds.keyword_only and (not before or before.kind not in (each.kind, kinds.var_positional)):
                words.append("*")
            stars = "*" if each.kind == kinds.var_positional else "**" if each.kind == kinds.var_keyword else ""
            default = "" if stars or each.default is None else f" = {self._code(each.default)}"
            words.append(f"{stars}{each.name}: {self._code(each.annotation)}{default}")
        words += ["/"] if given and given[-1].kind == kinds.positional_only else []
        if function.name == "__init__":
            head, tail = f"class {function.path.split('.')[-2]}", ""
        else:
            head = "".join(f"@{label}\n" for label in ("staticmethod", "classmethod") if label in function.labels)
            head += f"{'async ' * ('async' in function.labels)}def {function.name}"
            tail = f" -> {self._code(function.returns)}"
        line = f"{head}({', '.join(words)}){tail}"
        if len(line.splitlines()[-1]) <= WIDTH:
            return line
        return "\n".join([f"{head}(", *(f"    {word}," for word in words), f"){tail}"])

    def _code(self, expression: Annotation) -> str:
        code = "".join(each if isinstance(each, str) else _name(each) for each in self._pieces(expression))
        return code.replace("'] | Literal['", "', '").replace("'", '"')

    def _pieces(self, expression: Annotation) -> Iterator[str | griffe.Object]:
        """The text of an expression, with an object in place of each type that has an entry on the page."""
        if not isinstance(expression, griffe.Expr):
            yield str(expression)
        elif not isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
            for part in expression.iterate(flat=False):
                yield from self._pieces(part)
        elif not expression.canonical_path.startswith(_PACKAGES):
            yield str(expression)
        elif isinstance(found := self._find(expression.canonical_path), griffe.Attribute):
            if str(found.value).startswith("TypeVar("):
                yield found.name
            elif len(self._code(found.value)) > LONGEST_ALIAS:
                yield self._listed(found)
            else:
                yield from self._pieces(found.value)
        else:
            yield self._listed(found)

    def _listed(self, kind: griffe.Object) -> griffe.Object:
        if kind.path not in self._exported and self._others.setdefault(_name(kind), kind) is not kind:
            raise ValueError(f"Two types would have the heading {kind.name}. Add {kind.path} to _SHOWN_AS.")
        return kind

    def _default(self, field: griffe.Attribute) -> str:
        value = None if field.lines[0].lstrip().startswith("self.") else field.value
        if isinstance(value, griffe.ExprCall):  # `dataclasses.field`
            given = {each.name: each.value for each in value.arguments if isinstance(each, griffe.ExprKeyword)}
            value = given.get("default") or {"dict": "{}", "list": "[]"}.get(str(given.get("default_factory")))
        return "" if value is None else f"`{self._code(value)}`"

    def _find(self, path: str) -> griffe.Object:
        found: griffe.Object | griffe.Alias = self._modules[path]
        return found.final_target if isinstance(found, griffe.Alias) else found


def _type(field: griffe.Attribute) -> Annotation:
    """One that `__init__` copies from a parameter has that parameter's type."""
    return field.annotation or field.modules_collection[field.path.rpartition(".")[0]].parameters[field.name].annotation


def _alias(name: str, code: str) -> str:
    if len(line := f"{name} = {code}") <= WIDTH:
        return line
    return "\n".join([f"{name} = (", textwrap.indent(textwrap.fill(code, WIDTH - 4), "    "), ")"])


def _docstring(thing: griffe.Object) -> str:
    return thing.docstring.value if thing.docstring else ""


def _meaning(field: griffe.Attribute) -> str:
    return " ".join(_docstring(field).split()) or _comment(field)


def _comment(field: griffe.Attribute) -> str:
    return field.lines[-1].partition("  # ")[2]


def _name(thing: griffe.Object) -> str:
    return _SHOWN_AS.get(thing.path, thing.name)


def _heading(thing: griffe.Object) -> str:
    if thing.parent and thing.parent.is_class:
        return f"{_name(thing.parent)}.{thing.name}"
    # An anchor ignores case, so `run` and `Run` need more to tell them apart.
    kind = "fixture" if thing.path.startswith(_FIXTURES) else "function"
    return f"{thing.name} ({kind})" if thing.is_function else _name(thing)


def _link(thing: griffe.Object) -> str:
    anchor = re.sub(r"[^\w ]", "", _heading(thing)).lower().replace(" ", "-")
    return f"[`{_name(thing)}`](#{anchor})"


def _links(lead: str, things: Iterable[griffe.Object]) -> str:
    return textwrap.fill(f"{lead} {', '.join(map(_link, things))}.", 120, break_on_hyphens=False)


def _table(titles: Sequence[str], rows: Iterable[str]) -> str:
    return "\n".join([f"| {' | '.join(titles)} |", "|---" * len(titles) + "|", *rows])


def _block(lines: Iterable[str]) -> str:
    return "\n".join(["```python signature", *lines, "```"])
