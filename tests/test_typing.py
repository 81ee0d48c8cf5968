"""mypy notices a misspelt attribute only where it knows the object's type, so in the trainer it must know them all."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["trl_multiadv/trainer", "trl_multiadv/targets"]


@pytest.mark.lint
def test_no_attribute_in_the_trainer_is_read_from_an_untyped_object(monkeypatch):
    from mypy import build, main, nodes, types
    from mypy.server.subexpr import get_subexpressions

    monkeypatch.chdir(ROOT)
    sources, options = main.process_options(PACKAGES)
    options.export_types = options.preserve_asts = True
    for source in sources:  # Given as text, these are checked anew, while the libraries come from mypy's cache.
        source.text = Path(source.path).read_text()
    result = build.build(sources, options)

    def is_untyped(expression):
        found = types.get_proper_type(result.types.get(expression))
        members = found.items if isinstance(found, types.UnionType) else [found]
        return all(isinstance(types.get_proper_type(member), types.AnyType | types.NoneType) for member in members)

    reads = [
        (source.path, node)
        for source in sources
        for node in get_subexpressions(result.files[source.module])
        if isinstance(node, nodes.MemberExpr) and not source.path.endswith("adapter.py")
    ]
    assert len(reads) > 500
    untyped = [f"{path}:{node.line} .{node.name}" for path, node in reads if is_untyped(node.expr)]
    assert not untyped, "\n".join(untyped)


@pytest.mark.lint
def test_the_trainers_attributes_are_made_in_constructors():
    """Anywhere else, assigning to a misspelt attribute would make a new one, which mypy accepts."""
    from trl import GRPOConfig

    def assigned(node):
        stores = (each for each in ast.walk(node) if isinstance(each, ast.Attribute) and type(each.ctx) is ast.Store)
        return {each.attr for each in stores if ast.unparse(each.value) == "self"}

    trees = [ast.parse(path.read_text()) for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    for cls in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        made = {name for each in cls.body if getattr(each, "name", "") == "__init__" for name in assigned(each)}
        fields = (each for each in cls.body if isinstance(each, ast.Assign | ast.AnnAssign))
        declared = {name.id for each in fields for name in getattr(each, "targets", None) or [each.target]}
        inherited = set(GRPOConfig.__dataclass_fields__) if cls.name == "MultiAdvConfig" else set()
        assert assigned(cls) <= made | declared | inherited, cls.name
