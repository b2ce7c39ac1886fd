"""Draw a compiled mission, from the JSON that describes it."""

import re
from collections.abc import Iterator
from typing import Any

from retinue_cli.output import as_json, one_line

_Graph = dict[str, Any]

_SHOWN_CHARACTERS = 100
_POLICIES = ("guardrailPolicy", "memoryPolicy", "discoveryPolicy", "personaPolicy")
_OPTIONS = ("llm", "timeout", "retryPolicy", *_POLICIES)
_UNWRITTEN = "A model writes the steps when the mission starts"
_SHAPES = {
    **dict.fromkeys(("human", "receive"), ("[/", "/]")),
    "guardrail": ("{{", "}}"),
    "router": ("{", "}"),
    "subgraph": ("[[", "]]"),
}
# All that Mermaid, or the Markdown and HTML in its labels, could read as syntax. It obeys `direction TB` anywhere.
_MERMAID_SYNTAX = re.compile(r"[^\w -]|_|^[ -]|(?<=direction) ")


def as_tree(graph: _Graph) -> str:
    planner, order = graph["planner"], graph["order"]
    origin = f"style {planner['style']}" if planner["style"] else "given plan"
    lines = [f"{one_line(graph['name'])} ({origin}, {planner['strategy']})", f"Goal: {_short(graph['goalTemplate'])}"]
    if "description" in graph:
        lines.insert(1, _short(graph["description"]))
    if planner["style"] == "llm":
        lines.append(f"{_UNWRITTEN}, at most {planner['maxSteps']}.")
    shared = _shared_policies(list(graph["nodes"].values()))
    lines += (f"Every node's {name}: {_short(policy)}" for name, policy in shared.items())
    for position, id in enumerate(order):
        node = {name: value for name, value in graph["nodes"][id].items() if name not in shared}
        branch, trunk = ("└─", " ") if position == len(order) - 1 else ("├─", "│")
        anchor = f" {'required' if node['anchor']['required'] else 'optional'} anchor" if "anchor" in node else ""
        lines.append(f"{branch} {position + 1}. {one_line(id)} ({node['type']}, {node['phase']}){anchor}")
        lines += (f"{trunk}     {detail}" for detail in _details(node, order[max(position - 1, 0) : position]))
    return "\n".join(lines)


def _shared_policies(nodes: list[dict[str, Any]]) -> dict[str, Any]:
    first = {name: node[name] for node in nodes[:1] for name in _POLICIES if name in node}
    return {name: policy for name, policy in first.items() if all(node.get(name) == policy for node in nodes)}


def _details(node: dict[str, Any], previous: list[str]) -> Iterator[str]:
    if node["waitsFor"] != previous:
        yield f"waits for: {_short(node['waitsFor']) or 'nothing'}"
    fields = node["executorConfig"] | {option: node[option] for option in _OPTIONS if option in node}
    for route in fields.pop("routes", ()):
        condition = f"when {_short(route['when'])}" if route["when"] else "otherwise"
        yield f"to {one_line(route['to'] or 'the end')} {condition}"
    if (model := fields.pop("llm", {}).get("model", "default")) != "default":
        fields["model"] = model
    if "timeout" in fields:
        fields["timeout"] = f"{fields['timeout']} ms"
    if fields.get("tools") == []:
        fields["tools"] = "none"
    yield from (f"{name}: {_short(value)}" for name, value in fields.items() if value not in ([], {}))


def _short(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    text = one_line(value if isinstance(value, str) else as_json(value))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 1]}…"


def as_mermaid(graph: _Graph) -> str:
    """Users' text appears only inside labels, so the chart has ids of its own."""
    names = {id: f"n{position}" for position, id in enumerate(graph["order"], 1)}
    lines, first = [f'start(["{_label(graph["name"])}"])'], "start"
    if graph["planner"]["style"] == "llm":
        lines += [f'plan["{_UNWRITTEN}"]', "start --> plan"]
        first = "plan"
    awaited = {id for node in graph["nodes"].values() for id in node["waitsFor"]}
    edges: list[str] = []
    for id, name in names.items():
        node = graph["nodes"][id]
        opening, closing = _SHAPES.get(node["type"], ("[", "]"))
        lines.append(f'{name}{opening}"{_label(id)}<br/>{node["type"]}, {node["phase"]}"{closing}')
        edges += (f"{source} --> {name}" for source in [names[other] for other in node["waitsFor"]] or [first])
        for number, route in enumerate(node["executorConfig"].get("routes", ()), 1):
            edges.append(f"{name} -. route {number} .-> {names.get(route['to'], 'done')}")
    edges += (f"{name} --> done" for name in [name for id, name in names.items() if id not in awaited] or [first])
    return "\n  ".join(["flowchart TD", *lines, 'done(["result"])', *edges])


def _label(text: str) -> str:
    return _MERMAID_SYNTAX.sub(lambda match: f"#{ord(match[0])};", text)
