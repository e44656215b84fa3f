"""Jinja for suites and profiles, in which a template can neither run code nor exhaust the machine.

Jinja's sandbox sees to the first. For the second, every value that a rendering touches is charged to an allowance,
and the few operations that make a huge value from small ones are charged beforehand or left out.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sized
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from lmunit_harness import limits
from lmunit_harness.errors import LMUnitError

_STEP, _ITEM = 1_000, 100  # what a step, and an item in a list, count as in characters
_LEFT_OUT = frozenset(
    {"batch", "center", "format", "indent", "pprint", "slice", "urlize", "wordwrap"}  # filters
    | {"expandtabs", "format_map", "fromkeys", "ljust", "rjust", "to_bytes", "translate", "zfill"}  # methods
)
_MULTIPLYING = ("join", "replace")  # as filters and as methods
_spent: ContextVar[int] = ContextVar("spent")


def variables(source: str) -> frozenset[str]:
    """The names that a template reads. Fails if it is not a valid one."""
    return _compile(source)[1]


def fill(source: str, values: Mapping[str, Any]) -> str:
    """Raises Jinja's `UndefinedError` for a missing value, which the caller can name better."""
    if (compiled := _compile(source)[0]) is None:
        return source
    _spent.set(0)
    try:
        return compiled.render(values)
    except jinja2.UndefinedError, LMUnitError:
        raise
    except Exception as error:  # a filter or method may raise anything
        raise LMUnitError(f"{source[:200]!r} cannot be filled in: {str(error).rstrip('.')}.") from None


class _Absent(jinja2.StrictUndefined):
    """Fails when it is shown, but can be asked about: `{% if context %}`, `when: kind == "faq"`."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return False

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return True


def _refuse_none(value: Any) -> Any:
    if value is None:
        raise jinja2.UndefinedError("a value is blank")
    return value


def _size(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, Mapping):
        return _size(value.items())
    if isinstance(value, Collection) and not isinstance(value, jinja2.Undefined):
        return sum(_ITEM + _size(item) for item in value)
    return 1


def _spend(work: int) -> None:
    _spent.set(spent := _spent.get() + work)
    if spent > limits.TEMPLATE_WORK:
        raise OverflowError("it does more work than a template may")


@jinja2.pass_context  # so that Jinja does not evaluate constant expressions while it compiles
def _charged(_: object, value: Any) -> Any:
    _spend(_STEP + _size(value))
    return value


def _spend_on_product(subject: object, *others: object) -> None:
    _spend(_size(subject) * max(map(_size, others), default=1))


def _charged_first(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def apply(context: object, subject: Any, *arguments: Any, **keywords: Any) -> Any:
        subject = subject if isinstance(subject, Sized | int | float) else list(subject)
        _spend_on_product(subject, *arguments, *keywords.values())
        return original(context, subject, *arguments, **keywords)

    return apply


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if not all(isinstance(each, int | float) and abs(each) < 1e100 for each in (left, right)):
            raise TypeError(f"{operator} takes two numbers of ordinary size")
        return math.pow(left, right) if operator == "**" else super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A mapping's key wins over its method, so that `row.items` is a column."""
        return obj[attribute] if isinstance(obj, Mapping) and attribute in obj else super().getattr(obj, attribute)

    def wrap_str_format(self, value: Any) -> None:
        """Jinja lets `str.format` past `is_safe_attribute` by way of this."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _LEFT_OUT and super().is_safe_attribute(obj, attr, value)

    def call_filter(self, *arguments: Any, **keywords: Any) -> Any:
        """How `map` applies a filter, out of the template's sight."""
        return _charged(None, super().call_filter(*arguments, **keywords))

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(function, jinja2.Undefined) and getattr(function, "__name__", None) in _MULTIPLYING:
            arguments = tuple(each if isinstance(each, Sized | int) else list(each) for each in arguments)
            _spend_on_product(function.__self__, *arguments)
        return super().call(context, function, *arguments, **keywords)


class _Charging(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):  # each pass costs a step, even if the body is empty
            node.test = _charge(node.test or nodes.Const(True))
        is_value = isinstance(node, nodes.Expr) and not isinstance(node, nodes.Slice | nodes.NSRef)
        return _charge(node) if is_value and getattr(node, "ctx", "load") == "load" else node


def _charge(node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, "_charged", [], [], None, None, lineno=node.lineno)


_SANDBOX = _Sandbox(undefined=_Absent, finalize=_refuse_none, keep_trailing_newline=True)
_SANDBOX.globals = {"range": _SANDBOX.globals["range"]}
_SANDBOX.filters = {name: each for name, each in _SANDBOX.filters.items() if name not in _LEFT_OUT}
_SANDBOX.filters |= {name: _charged_first(_SANDBOX.filters[name]) for name in _MULTIPLYING} | {
    "_charged": _charged,
    "round": lambda value, digits=0: round(float(value), digits),
    "tojson": lambda value: json.dumps(value, ensure_ascii=False),
}


@lru_cache(maxsize=4096)
def _compile(source: str) -> tuple[jinja2.Template | None, frozenset[str]]:
    if not re.search(r"\{[{%#]", source):
        return None, frozenset()
    if len(source) > limits.TEMPLATE_CHARACTERS:
        raise LMUnitError(f"The template {source[:50]!r}... has over {limits.TEMPLATE_CHARACTERS:,} characters.")
    try:
        tree = _Charging().visit(_SANDBOX.parse(source)).set_environment(_SANDBOX)
        return _SANDBOX.from_string(tree), frozenset(meta.find_undeclared_variables(tree))
    except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
        problem = getattr(error, "message", "it is too deeply nested, or a number in it too long")
        raise LMUnitError(f"{source[:200]!r} is not a valid Jinja template: {problem}") from None
