"""Vetting a `.pt2` archive, since `torch.export.load` trusts it as it would a script.

That function unpickles, loads shared libraries, evaluates shape expressions and guards as Python, and imports
modules that the archive names. It is given only a new archive, built here from the parts that pass.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from ssd.errors import SsdError

_RAW = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)"
    r"|extra/\w+|data/weights/weight_\d+|data/constants/tensor_\d+"
)
_JSON = re.compile(r"models/model\.json|data/(weights|constants)/model_\1_config\.json")
_SAMPLE_INPUTS = "data/sample_inputs/model.pt"  # a pickle, and not needed

_OPERATOR = re.compile(
    r"torch\.ops\.aten\.(?!(from_file|save|_print)\.)\w+\.\w+|torch\.ops\.torchvision\.nms\.default"
    r"|torch\.ops\.higher_order\.(cond|while_loop)|torch\.sym_\w+|torch\._sym_sqrt|math\.(trunc|floor|ceil)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_)"
)
_SHAPE_TERMS = (
    "Integer|Rational|Add|Mul|Pow|Max|Min|Abs|Mod|PythonMod|FloorDiv|CleanDiv|CeilDiv|IntTrueDiv|FloatTrueDiv|ToFloat"
    "|TruncToInt|FloorToInt|CeilToInt|RoundToInt|TruncToFloat|And|Or|Not|Equality|Unequality|Piecewise|ExprCondPair"
    "|GreaterThan|LessThan|StrictGreaterThan|StrictLessThan"
)
# Text that torch puts into generated code or resolves. All other text must be a plain dotted name.
_NAME = re.compile(r"[\w.]*", re.ASCII)
_TREE = re.compile(r'(?:[\[\]{}:, \d]|null|"(?:type|context|children_spec|null|\[\]|builtins\.(?:tuple|list|dict))")*+')
_TEXT = {
    "as_operator": _OPERATOR,
    "expr_str": re.compile(
        rf"(?:Symbol\('[a-z]+\d+'|Float\('[-+\d.e]+'|(?:{_SHAPE_TERMS})\(|[a-z]+=(?:True|False|\d+)|true|false"
        r"|[-\d, )])*+"
    ),
    "in_spec": _TREE,
    "out_spec": _TREE,
    "path_name": re.compile(r"(weight|tensor)_\d+"),
    "as_string": re.compile(r".*", re.DOTALL),  # an operator's argument, which stays a string
    "torch_version": re.compile(r"[\w.+]*"),
}
_DROPPED: dict[str, Any] = {"metadata": {}, "guards_code": []}


def vetted_archive(path: Path) -> io.BytesIO:
    """A copy of `path` that holds only tensors, and a graph of tensor operators."""
    vetted = io.BytesIO()
    try:
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(vetted, "w") as copy:
            if sum(entry.file_size for entry in source.infolist()) > 100 * path.stat().st_size:
                raise _Unsafe("far more data than its size allows")
            names = {name.partition("/")[2]: name for name in source.namelist()}
            for name, full_name in names.items():
                copy.writestr(f"model/{name}", _vetted_entry(name, source.read(full_name)))
    except _Unsafe as error:
        raise SsdError(f"{path} is refused, since loading it could run code: it holds {error}") from error
    except Exception as error:  # what a damaged archive raises depends on where it is cut
        raise SsdError(f"{path} is truncated or damaged") from error
    vetted.seek(0)
    return vetted


class _Unsafe(Exception):
    pass


def _vetted_entry(name: str, content: bytes) -> bytes:
    if name == _SAMPLE_INPUTS:
        return b""
    if _JSON.fullmatch(name):
        return json.dumps(_vetted(json.loads(content), "")).encode()
    if not _RAW.fullmatch(name):
        raise _Unsafe(f"the entry {name!r}")
    return content


def _vetted(value: Any, key: str) -> Any:
    if key in _DROPPED:
        return _DROPPED[key]
    if key == "use_pickle" and value is not False:
        raise _Unsafe("a pickled object")
    if key == "nodes":
        for node in value:
            _require(_OPERATOR, node["target"], "the operator")
    if isinstance(value, dict):
        return {_require(_NAME, name, "the name"): _vetted(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [_vetted(member, "" if key == "nodes" else key) for member in value]
    if key in _TEXT or isinstance(value, str):
        _require(_TEXT.get(key, _NAME), value, f"the {key}")
    return value


def _require(pattern: re.Pattern[str], text: str, what: str) -> str:
    if not pattern.fullmatch(text):
        raise _Unsafe(f"{what} {text[:80]!r}")
    return text
