"""Skew heaps threaded through a list of nodes. Each function returns the heap's new root."""

from collections.abc import Sequence

from agent_runtime.state import NONE, Node


def before(a: Node, b: Node) -> bool:
    return a.key < b.key or (a.key == b.key and a.tie < b.tie)


def merge(nodes: Sequence[Node], a: int, b: int) -> int:
    if a == NONE:
        return b
    if b == NONE:
        return a
    if before(nodes[b], nodes[a]):
        a, b = b, a
    root = a
    while b != NONE:
        node = nodes[a]
        child = node.right
        if child == NONE or before(nodes[b], nodes[child]):
            child, b = b, child
        node.right = node.left
        node.left = child
        nodes[child].parent = a
        a = child
    return root


def push(nodes: Sequence[Node], root: int, index: int) -> int:
    node = nodes[index]
    node.left = node.right = NONE
    return merge(nodes, root, index)


def remove(nodes: Sequence[Node], root: int, index: int) -> int:
    node = nodes[index]
    child = merge(nodes, node.left, node.right)
    if index == root:
        return child
    parent = nodes[node.parent]
    if parent.left == index:
        parent.left = child
    else:
        parent.right = child
    if child != NONE:
        nodes[child].parent = node.parent
    return root
