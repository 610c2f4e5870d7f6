"""Bringing a lexical store in line with the nodes of an index."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode
from pydantic_core import from_json, to_json

from llama_index_hybrid_rerank.stores.base import LexicalStore

_BATCH_SIZE = 5_000


def same_content(first: BaseNode, second: BaseNode) -> bool:
    return (
        first.get_content(MetadataMode.NONE) == second.get_content(MetadataMode.NONE)
        and _same_metadata(first.metadata, second.metadata)
        and first.ref_doc_id == second.ref_doc_id
        and first.excluded_embed_metadata_keys == second.excluded_embed_metadata_keys
        and first.excluded_llm_metadata_keys == second.excluded_llm_metadata_keys
    )


def _same_metadata(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Equal as JSON is enough: a store may hand back a date or an enum as a string."""
    try:
        return first == second or _as_json(first) == _as_json(second)
    except ValueError:
        return False


def _as_json(metadata: dict[str, Any]) -> Any:
    return from_json(to_json(metadata, inf_nan_mode="null"))


def upsert_changed(store: LexicalStore, nodes: Iterable[BaseNode]) -> set[str]:
    """Write the nodes that the store lacks or holds in another version. Returns all their ids."""
    seen: set[str] = set()
    remaining = iter(nodes)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        node_ids = [node.node_id for node in batch]
        stored = {node.node_id: node for node in store.get_nodes(node_ids)}
        changed = [
            node
            for node in batch
            if node.node_id not in stored or not same_content(node, stored[node.node_id])
        ]
        if changed:
            store.add(changed)
        seen.update(node_ids)
    return seen


def mirror(store: LexicalStore, nodes: Iterable[BaseNode]) -> None:
    """Make the store hold exactly `nodes`."""
    # Listed first, so that a node which somebody inserts meanwhile is not taken for a deleted one.
    before = {node.node_id for node in store.iter_nodes()}
    if deleted := before - upsert_changed(store, nodes):
        store.delete_nodes(sorted(deleted))
