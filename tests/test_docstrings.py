"""The API's docstrings have `Args` for every parameter, and `Returns` for a result.

The API is every function and class that the manual names or that another package imports. Of such a class, it is the
constructor and each method that the manual or another package names. A property needs only a summary, and so does a
method that its base class documents or that is marked `@override`. A dataclass documents its fields where it declares
them. An entry under `Args` may name several parameters: `low, high: [m].`
"""

import ast
import functools
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
SOURCE = CHECKOUT / "mjx_gauge"
PACKAGES = sorted(path.stem for path in [*SOURCE.glob("*.py"), *SOURCE.glob("[a-z]*/")])
FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


@functools.cache
def parse_modules():
    """Map each module's path below `mjx_gauge`, such as ("gauge", "rig"), to its syntax tree."""
    paths = {path.relative_to(SOURCE).with_suffix("").parts: path for path in sorted(SOURCE.rglob("*.py"))}
    return {parts: ast.parse(path.read_text()) for parts, path in paths.items()}


@functools.cache
def find_external_uses():
    """Return the (package, name) of each import between packages, and the attribute names that each package uses."""
    imports, attributes = set(), {package: set() for package in PACKAGES}
    for (user, *_), tree in parse_modules().items():
        packages_by_alias, references = {}, set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mjx_gauge"):
                for alias in node.names:
                    package = f"{node.module}.{alias.name}".split(".")[1]
                    if package != user:
                        imports.add((package, alias.name))
                        packages_by_alias[alias.asname or alias.name] = package
            elif isinstance(node, ast.Attribute):
                references.add((getattr(node.value, "id", None), node.attr))
        imports |= {(packages_by_alias[alias], name) for alias, name in references if alias in packages_by_alias}
        attributes[user] |= {name for _, name in references}
    return imports, attributes


@functools.cache
def find_manual_names():
    """Return the identifiers in the manual's Python examples and inline code."""
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    text = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")  # which names internals
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    spans = re.findall(r"`([\w.]+(?:\([^`]*)?)`", re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE))
    return set(re.findall(r"\w+", re.sub(r"#.*", "", "\n".join(blocks + spans))))


def find_api(package):
    """Yield the location, the definition and the docstring of each function and method in the API of `package`."""
    imports, attributes = find_external_uses()
    manual_names = find_manual_names()
    method_names = manual_names.union(*(attributes[user] for user in PACKAGES if user != package))
    method_names = {name for name in method_names if not name.startswith("_")} | {"__init__", "__call__"}
    definitions = [
        (parts, node)
        for parts, tree in parse_modules().items()
        for node in tree.body
        if parts[0] == package and isinstance(node, FUNCTION | ast.ClassDef)
    ]
    classes = {node.name: (parts, node) for parts, node in definitions if isinstance(node, ast.ClassDef)}
    exports = ast.unparse(parse_modules().get((package, "__init__"), ast.Pass()))
    for parts, node in definitions:
        # One word, such as `clip`, is often a YAML key. It names a function only if the manual can also reach that.
        is_reachable = not node.name.isalpha() or not node.name.islower() or parts[-1] in manual_names
        is_in_manual = node.name in manual_names and (is_reachable or repr(node.name) in exports)
        if node.name.startswith("_") or not (is_in_manual or (package, node.name) in imports):
            continue
        if isinstance(node, FUNCTION):
            yield f"{'/'.join(parts)}.py:{node.lineno} {node.name}", node, ast.get_docstring(node) or ""
            continue
        for name, (module, owner, method) in find_methods(parts, node, classes).items():
            if name in method_names:
                documented = [owner, method] if name == "__init__" else [method]
                docstring = "\n\n".join(ast.get_docstring(definition) or "" for definition in documented)
                yield f"{'/'.join(module)}.py:{method.lineno} {owner.name}.{name}", method, docstring


def find_methods(module, definition, classes):
    """Map each method's name to the module, class and definition that document it: a base class's, if one has it."""
    own = {node.name: (module, definition, node) for node in definition.body if isinstance(node, FUNCTION)}
    inherited = {}
    for base in definition.bases:
        if (name := getattr(base, "id", None)) in classes and name != definition.name:
            inherited |= find_methods(*classes[name], classes)
    return own | inherited | {name: method for name, method in own.items() if name == "__init__"}


def find_omissions(function, docstring):
    """Return the parameters of `function` that `docstring` omits, and "Returns" if it omits the result."""
    if re.search(r"property|setter|overload|override", " ".join(map(ast.unparse, function.decorator_list))):
        return []
    section = re.search(r"^Args:\n((?: +.*\n?)+)", docstring, re.MULTILINE)
    entries = re.findall(r"^ {4}([\w*][\w*, ]*): +\S", section[1] if section else "", re.MULTILINE)
    documented = {"self", "cls", *re.findall(r"\w+", " ".join(entries))}
    parameters = [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
    omissions = [name for name in parameters if name not in documented]
    has_result = function.returns is not None and ast.unparse(function.returns) not in ("None", "NoReturn")
    if has_result and not re.search(r"^(Returns|Yields):\n +\S", docstring, re.MULTILINE):
        omissions.append("Returns")
    return omissions


@pytest.mark.parametrize("package", PACKAGES)
def test_api_docstrings_have_args_and_returns(package):
    omissions = {location: find_omissions(function, docstring) for location, function, docstring in find_api(package)}
    if problems := [f"{location}: {', '.join(names)}" for location, names in omissions.items() if names]:
        pytest.fail("These docstrings omit a parameter or the result:\n" + "\n".join(problems), pytrace=False)


def test_the_check_finds_each_omission():
    function = ast.parse("def f(self, a, b, *c, d=1, **e) -> int: ...").body[0]
    docstring = "Summary of b.\n\nArgs:\n    a, d: [m].\n        b: a continuation line.\n    **e: Options."
    assert sorted(find_omissions(function, docstring)) == ["Returns", "b", "c"]
    assert find_omissions(function, docstring + "\n    b: [s].\n    *c: [kg].\n\nReturns:\n    The count.") == []
    assert {"run", "trace", "__init__"} <= {function.name for _, function, _ in find_api("gauge")}
