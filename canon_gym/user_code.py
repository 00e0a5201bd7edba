"""The user's own views, shifts and augmentations: a hash of their code, and errors that point into it."""

import ast
import builtins
import dataclasses
import dis
import hashlib
import inspect
import linecache
import re
import site
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum, EnumType
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from canon_gym.errors import CanonError, InputError

_LIBRARIES = (
    *(sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()),
    str(PurePath(__file__).parent),
)
_UNHASHED_SYNTAX = ("annotation", "returns", "type_comment", "type_params", "decorator_list", "kind", "ctx")


def name_of(code: Any) -> str:
    return name_of(code.func) if isinstance(code, partial) else getattr(code, "__name__", type(code).__name__)


def check_signature(what: str, function: Any, *arguments: str, **keywords: Any) -> None:
    """Refuse a function that cannot be called with these arguments."""
    call = f"function({', '.join([*arguments, *keywords])})"
    if not callable(function) or isinstance(function, type):
        raise InputError(f"{what} must be a function, or an object with __call__, as in {call}; not {function!r}.")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except ValueError:
        pass  # Compiled code has no signature.
    except TypeError as error:
        raise InputError(f"{what} is called as {call}, and {name_of(function)} cannot be: {error}.") from error


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """The command line prints no traceback, so the message names the user's line that failed."""
    try:
        yield
    except CanonError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((frame for frame in reversed(frames) if not _in_library(frame.filename)), frames[-1])
        raise InputError(f"{what} failed at {last.filename}:{last.lineno}: {type(error).__name__}: {error}") from error


def code_sha256(code: Any, *settings: Any, values: bool = True) -> str:
    """Of a function, class or callable object, of all the user's own code that it names, and of `settings`.

    With `values`, also of the constants, arrays and weights that it names. Comments, docstrings, layout, paths and the
    version of Python do not count, and a library's code counts by its name alone. Code without source, as in
    `python -c`, counts by its bytecode.
    """
    root = code.func if isinstance(code, partial) else code
    return hashlib.sha256(_Walk(getattr(root, "__module__", None), values).text([code, *settings]).encode()).hexdigest()


def _in_library(file: str) -> bool:
    return file.startswith("<frozen ") or any(map(PurePath(file).is_relative_to, _LIBRARIES))


class _Walk:
    """`home` is the module of the code in question. It is the user's, even where it is installed as a library."""

    def __init__(self, home: str | None, values: bool) -> None:
        self._home, self._values = home, values
        self._seen: dict[int, tuple[int, Any]] = {}

    def text(self, value: Any) -> str:
        if isinstance(value, ModuleType | PurePath):
            return ""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | np.generic):
            return repr(value.item() if isinstance(value, np.generic) else value) if self._values else ""
        if isinstance(value, tuple | list):
            if id(value) in self._seen:
                return "..."
            self._seen[id(value)] = 0, value  # Only while inside it, since Python shares equal tuples as it likes.
            text = f"[{','.join(map(self.text, value))}]" if self._values else "".join(map(self.text, value))
            del self._seen[id(value)]
            return text
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        if not (self._values or callable(value) or isinstance(value, staticmethod | classmethod | property)):
            return ""
        self._seen[id(value)] = len(self._seen), value
        return f"({';'.join(self._parts(value))})"

    def _parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, Enum | EnumType):
            yield self.text(value.value if isinstance(value, Enum) else list(value))
        elif isinstance(value, partial):
            yield self.text([value.func, value.args, sorted(value.keywords.items())])
        elif inspect.ismethod(value):
            yield self.text([value.__func__, value.__self__])
        elif isinstance(value, property):
            yield self.text(value.fget)
        elif inspect.isfunction(value) and self._is_own(value):
            yield from self._function(value)
        elif isinstance(value, type) and self._is_own(value):
            yield from self._class(value)
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) and not isinstance(value, type):
            yield self.text(getattr(value, "__wrapped__", wrapped))
        elif isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            yield name_of(value)
        else:
            yield from self._instance(value)

    def _is_own(self, value: Any) -> bool:
        try:
            file = inspect.getfile(value)
        except (TypeError, OSError):  # Built in, or defined in a notebook.
            return getattr(value, "__module__", None) in ("__main__", self._home)
        module = value.__globals__.get("__name__") if inspect.isfunction(value) else getattr(value, "__module__", "")
        return not _in_library(file) or (module == self._home and not str(module).startswith("canon_gym."))

    def _function(self, function: Any) -> Iterator[str]:
        yield _source(function.__code__)
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        used = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        used -= {step.argval for step in steps if step.opname == "STORE_GLOBAL"}  # State, such as a loaded model.
        # pytest's rewritten asserts use names that are no identifiers.
        names = [name for name in used & function.__globals__.keys() if name.isidentifier() and name[:2] != "__"]
        for name in sorted(used - function.__globals__.keys() - vars(builtins).keys()) if self._values else ():
            if re.search(rf"(?m)^((def|class) {name}\b|{name}\b.* = )", _file_of(function.__code__)):
                raise InputError(f"{name_of(function)} uses {name}, which is not defined yet. Define it first.")
        named = {name: function.__globals__[name] for name in names} | (function.__kwdefaults__ or {})
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not assigned yet.
                named[name] = cell.cell_contents
        attributes = sorted({name for code in codes for name in code.co_names})
        for name, module in [item for item in named.items() if isinstance(item[1], ModuleType)]:
            if self._is_own(module):
                named |= {f"{name}.{key}": vars(module)[key] for key in attributes if key in vars(module)}
        yield self.text([function.__defaults__, sorted(named.items())])

    def _class(self, kind: type) -> Iterator[str]:
        # Of the special methods, the others are mostly generated, and differ between versions of Python.
        special = ("__call__", "__post_init__" if dataclasses.is_dataclass(kind) else "__init__")
        members = [(k, v) for k, v in vars(kind).items() if k in special or not k.startswith(("__", "_abc", "_is_"))]
        yield self.text([kind.__bases__, sorted(members)])

    def _instance(self, value: Any) -> Iterator[str]:
        if isinstance(value, Mapping):
            yield self.text(list(value.items()))
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.text, value))
        elif hasattr(value, "__array__") and hasattr(value, "dtype"):
            array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
            yield f"{array.dtype}{array.shape}"
            yield self.text(array.tolist()) if array.dtype == object else hashlib.sha256(array.tobytes()).hexdigest()
        elif hasattr(value, "state_dict") and hasattr(value, "modules"):  # A torch network.
            public = sorted(item for item in vars(value).items() if not item[0].startswith("_"))
            yield self.text([list(map(type, value.modules())), public, value.state_dict()])
        elif self._is_own(type(value)):
            yield self.text([type(value), sorted(getattr(value, "__dict__", {}).items())])
        else:
            yield re.sub(r"0[xX][0-9a-fA-F]+", "", repr(value)) if self._values else type(value).__name__


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _file_of(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)
    return "".join(linecache.getlines(code.co_filename))


def _source(code: CodeType) -> str:
    if found := _definitions(_file_of(code)).get((code.co_name, code.co_firstlineno)):
        return ",".join(_syntax([node.args, node.body]) for node in found)
    return repr(
        [
            (step.opname, sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else step.argval)
            for each in _nested(code)
            for step in dis.get_instructions(each)
            if not isinstance(step.argval, CodeType)
        ]
    )


@lru_cache(maxsize=8)
def _definitions(source: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """By name and first line. A line may have several lambdas."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def _syntax(node: Any) -> str:
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, list):
        code = (each for each in node if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)))
        return f"[{','.join(map(_syntax, code))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _UNHASHED_SYNTAX and value != []]
    return f"{type(node).__name__}({','.join(f'{name}={_syntax(value)}' for name, value in fields)})"
