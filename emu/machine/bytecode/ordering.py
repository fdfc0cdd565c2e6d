"""The order of a function's blocks.

The interpreter always runs the lanes that are furthest behind. They meet again as early as they can if every block
comes after those that lead to it, each loop is in one piece, and a loop goes round only from its very end.
"""

import heapq
from collections.abc import Iterator

from emu.errors import Error
from emu.machine.bytecode.builder import BasicBlock

DEEPEST_NEST = 200  # of loops, well inside Python's own limit on recursion


def ordered(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Those that can be reached from the first. Ties keep the order of the text."""
    reached, waiting = {blocks[0]}, [blocks[0]]
    while waiting:
        new = set(waiting.pop().successors) - reached
        reached |= new
        waiting += new
    return _arranged([block for block in blocks if block in reached], None, 0)


def _arranged(blocks: list[BasicBlock], header: BasicBlock | None, depth: int) -> list[BasicBlock]:
    """The body of the loop that starts at `header`, or a whole function."""
    if depth > DEEPEST_NEST:
        raise Error(f"The kernel has loops nested more than {DEEPEST_NEST} deep, which is wavemu's limit.")
    place = {block: at for at, block in enumerate(blocks)}
    edges = [[place[to] for to in block.successors if to in place and to is not header] for block in blocks]
    result = []
    for members, entry in _in_order(_components(edges), edges):
        if len(members) == 1 and entry not in edges[entry]:
            result.append(blocks[entry])
        else:
            body = _arranged([blocks[at] for at in members], blocks[entry], depth + 1)
            result += _with_one_latch(body, blocks[entry])
    return result


def _with_one_latch(body: list[BasicBlock], header: BasicBlock) -> list[BasicBlock]:
    if not any(header in block.successors for block in body[:-1]):
        return body
    latch = BasicBlock(successors=[header], falls_to=header)
    for block in body:
        if block.falls_to is header:
            block.falls_to = latch
        if block.steps and block.steps[-1].target is header:
            block.steps[-1].target = latch
    return [*body, latch]


def _in_order(components: list[list[int]], edges: list[list[int]]) -> Iterator[tuple[list[int], int]]:
    """Each component after all that lead to it, with the node at which it is entered."""
    owner = {node: min(members) for members in components for node in members}
    members_of = {min(members): sorted(members) for members in components}
    entries: dict[int, list[int]] = {first: [] for first in members_of}
    for node, targets in enumerate(edges):
        for target in targets:
            if owner[target] != owner[node]:
                entries[owner[target]].append(target)
    waiting_for = {first: len(targets) for first, targets in entries.items()}
    ready = sorted(first for first, count in waiting_for.items() if not count)
    while ready:
        first = heapq.heappop(ready)
        yield members_of[first], min(entries[first], default=first)
        for other in (owner[target] for node in members_of[first] for target in edges[node]):
            if other != first:
                waiting_for[other] -= 1
                if not waiting_for[other]:
                    heapq.heappush(ready, other)


def _components(edges: list[list[int]]) -> list[list[int]]:
    """The sets of nodes that can all reach each other, by Kosaraju's two searches."""
    finished, seen = [], set()
    for root in range(len(edges)):
        path = [] if root in seen else [(root, iter(edges[root]))]
        seen.add(root)
        while path:
            following = next((node for node in path[-1][1] if node not in seen), None)
            if following is None:
                finished.append(path.pop()[0])
            else:
                seen.add(following)
                path.append((following, iter(edges[following])))
    sources: list[list[int]] = [[] for _ in edges]
    for node, targets in enumerate(edges):
        for target in targets:
            sources[target].append(node)
    components = []
    for root in reversed(finished):
        if root in seen:
            seen.remove(root)
            members = [root]
            for node in members:  # it grows as it is read
                new = seen.intersection(sources[node])
                seen -= new
                members += new
            components.append(members)
    return components
