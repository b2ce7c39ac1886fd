"""The stub from which type checkers and editors know the methods that BlockingClient takes from Client."""

import ast

_HEADER = "# Written by `make schemas` from client.py.\n# ruff: noqa\n# fmt: off\n"


def blocking_stub(client_source: str) -> str:
    module = ast.parse(client_source).body
    client = next(node for node in module if isinstance(node, ast.ClassDef) and node.name == "Client")
    methods = [node for node in client.body if isinstance(node, ast.AsyncFunctionDef) and node.name[0] != "_"]
    for method in methods:
        method.body = method.body[:1] if ast.get_docstring(method) else [ast.Expr(ast.Constant(...))]
    client.name, client.body = "BlockingMethods", [*methods]
    # The signatures may use any import or alias of the module.
    names = [node for node in module if isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)]
    return _HEADER + ast.unparse(ast.Module([*names, client], [])).replace("    async def ", "    def ") + "\n"
