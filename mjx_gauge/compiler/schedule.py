"""Remove dead nodes, and order the others within their regions."""

from collections.abc import Iterator, Sequence

from mjx_gauge.compiler.ir import Node


def schedule_program(outputs: Sequence[Node]) -> None:
    """Fill `Region.results` and `Region.statements` for the nodes that `outputs` depend on.

    The order is depth-first from the outputs. It computes a value just before its first use, which keeps fewer values
    in registers than the order of the source, where whole arrays are computed one after another.
    """
    for node in sorted(_find_live_nodes(outputs), key=lambda node: node.index):
        if node.op == "carry":
            node.region.results.append(node)
        elif node.op in ("if_result", "stack"):
            node.args[0].attribute.results.append(node)

    scheduled: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(sorted(outputs, key=lambda x: x.args[0].index)))]
    while stack:
        if (dependency := next(stack[-1][1], None)) is None:
            if finished := stack.pop()[0]:
                finished.region.statements.append(finished)
        elif dependency not in scheduled:
            scheduled.add(dependency)
            stack.append((dependency, iter(_get_dependencies(dependency))))


def _find_live_nodes(outputs: Sequence[Node]) -> set[Node]:
    live, pending = set(outputs), list(outputs)
    while pending:
        for arg in pending.pop().args:
            if arg not in live:
                live.add(arg)
                pending.append(arg)
    return live


def _get_dependencies(node: Node) -> Sequence[Node]:
    """Return the nodes to schedule before `node`. A loop or branch follows all that its region computes or reads."""
    if node.op == "carry":
        return ()
    if node.op in ("if_result", "loop_result", "stack"):
        return node.args[:1]
    if node.op in ("if", "loop"):
        values = [arg for result in node.attribute.results for arg in result.args if arg is not node]
        return [
            *node.args,
            *sorted(values, key=lambda value: value.args[0].index if value.op == "store" else value.index),
        ]
    return node.args
