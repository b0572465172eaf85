"""Diagrams of the state machines, drawn from the tables that run."""

from shim.cache.machines import Table


def mermaid(table: Table) -> str:
    lines = [
        f"[*] --> {_initial(table)}",
        *(f"{source} --> {target}: {event}" for event, source, target in table.edges()),
        *(f"{state} --> [*]" for state in final_states(table)),
    ]
    return "stateDiagram-v2\n" + _indented(lines)


def dot(table: Table) -> str:
    lines = [
        'node [shape=box, style="rounded"];',
        f'"{_initial(table)}" [style="rounded,bold"];',
        *(f'"{state}" [peripheries=2];' for state in final_states(table)),
        *(f'"{source}" -> "{target}" [label="{event}"];' for event, source, target in table.edges()),
    ]
    return f'digraph "{table.kind}" {{\n{_indented(lines)}}}\n'


def final_states(table: Table) -> list[str]:
    left = {source for _, source, _ in table.edges()}
    return [state for state in table.states if state not in left]


def _initial(table: Table) -> str:
    return next(iter(table.states))


def _indented(lines: list[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)
