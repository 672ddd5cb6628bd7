"""The exported Python names. They are read from the source, since PyTorch is slow to import."""

import ast
from pathlib import Path

from scripts.surface.promises import Area, under
from scripts.surface.schemas import traits

PACKAGES = ("clusterd", "clusterd.client", "clusterd.client.training")
_MADE_BY_US = ("clusterd.client.training.Step",)  # so their constructors are private


def _types(annotation: ast.expr | None) -> list[str] | None:
    if isinstance(annotation, ast.BinOp):
        return sorted([*(_types(annotation.left) or ()), *(_types(annotation.right) or ())])
    return [ast.unparse(annotation).strip("'")] if annotation else None


def _function(path: str, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Area:
    words = [ast.unparse(decorator) for decorator in function.decorator_list]
    words += ["async"] * isinstance(function, ast.AsyncFunctionDef)
    area = {path: traits(kind=" ".join([*words, "def"]), gives=_types(function.returns))}
    if function.name.startswith("__") and function.name != "__init__":
        return area  # Python is their caller
    all_of = function.args
    placed = [one for one in all_of.posonlyargs + all_of.args if one.arg not in ("self", "cls")]
    defaults = [None] * (len(placed) - len(all_of.defaults)) + all_of.defaults + all_of.kw_defaults
    for parameter, default in zip(placed + all_of.kwonlyargs, defaults, strict=True):
        position = placed.index(parameter) if parameter in placed else None
        name = str(position) if parameter in all_of.posonlyargs else parameter.arg
        area[under(path, name)] = traits(
            accepts=_types(parameter.annotation),
            position=position,
            required=default is None or None,
            default=default and ast.unparse(default),
        )
    rests = {"*": all_of.vararg, "**": all_of.kwarg}
    return area | {under(path, stars): {} for stars, rest in rests.items() if rest}


def _class(path: str, node: ast.ClassDef) -> Area:
    area: Area = {path: {}} | {under(path, f"base {ast.unparse(b)}"): {} for b in node.bases}
    for member in node.body:
        match member:
            case ast.FunctionDef(name="__init__") if path in _MADE_BY_US:
                pass
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                if name.endswith("__") or not name.startswith("_"):
                    area |= _function(under(path, name), member)
            case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
                area[under(path, name)] = traits(gives=_types(member.annotation))
            case ast.Assign(targets=[ast.Name(id=name)]) if not name.startswith("_"):
                area[under(path, name)] = {"is": ast.unparse(member.value)}
    for part in ast.walk(node):
        match part:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                if not name.startswith("_"):
                    area.setdefault(under(path, name), {})
    return area


def _module(root: Path, name: str) -> ast.Module:
    place = root.joinpath(*name.split("."))
    file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
    return ast.parse(file.read_bytes())


def _definition(root: Path, module: str, name: str, path: str) -> Area:
    for node in _module(root, module).body:
        match node:
            case ast.ClassDef() if node.name == name:
                return _class(path, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                return _function(path, node)
            case ast.Assign(targets=[ast.Name(id=found)]) if found == name:
                return {path: {}}
            case ast.ImportFrom(module=str(source)):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return _definition(root, source, alias.name, path)
    raise LookupError(f"{module} does not define {name}")


def exported(root: Path, packages: tuple[str, ...] = PACKAGES) -> Area:
    area: Area = {}
    for package in packages:
        for node in _module(root, package).body:
            match node:
                case ast.Assign(targets=[ast.Name(id="__all__")]):
                    for name in ast.literal_eval(node.value):
                        area |= _definition(root, package, name, f"{package}.{name}")
    return area
