"""Names and texts, as Python source spells them."""

import ast


def dotted_name(node: ast.AST) -> str:
    """`client.messages.create`. A part that is not a name is left empty."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def literal_text(node: ast.AST) -> str | None:
    """A string, an f-string, or a sum that starts or ends with one."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(_text_or_placeholder(part) for part in parts)
        case ast.BinOp(op=ast.Add()):
            terms = _terms(node)
            if any(isinstance(term, ast.Constant | ast.JoinedStr) for term in terms):
                return "".join(_text_or_placeholder(term) for term in terms)
    return None


def _terms(node: ast.expr) -> list[ast.expr]:
    terms = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]


def interpolated(node: ast.AST) -> list[ast.expr]:
    """The parts of a literal text that are computed."""
    match node:
        case ast.JoinedStr(values=parts):
            return [part.value for part in parts if isinstance(part, ast.FormattedValue)]
        case ast.BinOp(op=ast.Add()):
            return [part for term in _terms(node) for part in interpolated(term)]
        case ast.Constant():
            return []
    return [node] if isinstance(node, ast.expr) else []


def _text_or_placeholder(part: ast.expr) -> str:
    text = literal_text(part)
    value = part.value if isinstance(part, ast.FormattedValue) else part
    return f"{{{dotted_name(value)}}}" if text is None else text
