"""Which modules of a package import which, in any way, and what that breaks."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

COMPUTED = "(a computed name)"


def sources_in(package):
    """The text of each module by its dotted name. A package's own ends in `.__init__`."""
    return {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path.read_text("utf-8")
        for path in package.rglob("*.py")
    }


def import_graph(sources):
    """For each module, those of the same package that it imports."""
    modules = {name.removesuffix(".__init__") for name in sources}
    graph = {}
    for name, text in sources.items():
        module = name.removesuffix(".__init__")
        names = _imported_names(ast.parse(text), package=name.rpartition(".")[0])
        graph[module] = {_module_of(each, modules) for each in names} - {None, module}
    return graph


def _imported_names(tree, package):
    root = package.partition(".")[0]
    loaders = {"import_module", "__import__"}
    loaders |= {n.asname for n in ast.walk(tree) if isinstance(n, ast.alias) and n.name in loaders}
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                for alias in names:
                    yield alias.name
                    # Without `as`, the root is bound too, and all its names are in reach.
                    yield from (
                        [root] if alias.name.startswith(f"{root}.") and not alias.asname else []
                    )
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in loaders:
                first = [*node.args, *(k.value for k in node.keywords if k.arg == "name")][0]
                is_literal = isinstance(first, ast.Constant)
                yield resolve_name(first.value, package) if is_literal else COMPUTED


def _module_of(name, modules):
    """The longest beginning of a dotted name that is one of the modules."""
    while name and name not in modules and name != COMPUTED:
        name = name.rpartition(".")[0]
    return name or None


def part_of(module):
    """The folder or file, directly under the root, that holds a module."""
    return [*module.split("."), "__init__"][1]


def layer_faults(graph, layers):
    """Parts that are in no layer, and imports of any part that is not in a lower one."""
    depth = {part: number for number, layer in enumerate(layers) for part in layer}
    if unplaced := {part_of(module) for module in graph} - set(depth):
        return [f"{part} is in no layer" for part in sorted(unplaced)]
    return [
        f"{module} imports {imported}"
        for module, all_imported in sorted(graph.items())
        for imported in sorted(all_imported)
        if imported == COMPUTED
        or (
            part_of(imported) != part_of(module)
            and depth[part_of(imported)] <= depth[part_of(module)]
        )
    ]


def circle(graph):
    """Modules that import each other in a ring, if any do."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []
