"""Contrasts written as arithmetic on condition names."""

import ast
import re

from bids_app.core.errors import UsageError
from bids_app.core.labels import canonical, to_label

Terms = dict[str, float]
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_TOKEN = re.compile(r"""('[^']+'|"[^"]+"|[-+*/()])""")


def parse_contrast(expression: str) -> Terms:
    """Weights by condition label, from text such as ``(a + b)/2 - failed stop - 'CS+'``."""
    tokens = [token.strip() for token in _TOKEN.split(expression) if token.strip()]
    labels: list[str] = []
    source = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        # Conditions may be named 1 and 2, so a number is a factor only where it scales something.
        factor = _NUMBER.fullmatch(token) and (before in ("*", "/") or after in ("*", "/"))
        if token in ("-", "+", "*", "/", "(", ")"):
            source.append(token)
        elif factor:
            source.append(str(float(token)))
        else:
            source.append(f"c{len(labels)}")
            label = to_label(canonical(token.strip("'\"")))
            labels.append(next((old for old in labels if old.lower() == label.lower()), label))
    try:
        terms = _evaluate(ast.parse(" ".join(source), mode="eval").body, labels)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        terms = 0.0
    if not isinstance(terms, dict) or not any(terms.values()):
        raise UsageError(
            f"--contrast: '{expression}' is no weighted sum of conditions, like (a + b)/2 - c."
        )
    return terms


def _evaluate(node: ast.expr, labels: list[str]) -> Terms | float:
    match node:
        case ast.Constant(value=float(number)):
            return number
        case ast.Name(id=name):
            return {labels[int(name[1:])]: 1.0}
        case ast.UnaryOp(op=sign, operand=operand):
            return _times(_evaluate(operand, labels), -1.0 if isinstance(sign, ast.USub) else 1.0)
        case ast.BinOp(left=first, op=operator, right=second):
            match _evaluate(first, labels), operator, _evaluate(second, labels):
                case (float(factor), ast.Mult(), other) | (other, ast.Mult(), float(factor)):
                    return _times(other, factor)
                case other, ast.Div(), float(divisor):
                    return _times(other, 1 / divisor)
                case dict(left), ast.Add() | ast.Sub(), dict(right):
                    plus = 1.0 if isinstance(operator, ast.Add) else -1.0
                    return {n: left.get(n, 0.0) + plus * right.get(n, 0.0) for n in left | right}
    raise ValueError


def _times(value: Terms | float, factor: float) -> Terms | float:
    if isinstance(value, dict):
        return {label: weight * factor for label, weight in value.items()}
    return value * factor
