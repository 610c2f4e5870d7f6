"""A parent lives in a docstore, so it is only as readable as its chunks in the vector store."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from llama_index.core.schema import BaseNode, MetadataMode, RelatedNodeInfo, TextNode
from llama_index.core.storage.docstore import BaseDocumentStore
from llama_index.core.vector_stores import MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import compile_filters, filter_fields
from llama_index_hybrid_rerank.filters.own_fields import with_own_fields
from llama_index_hybrid_rerank.parent_records import has_filed_parents

# By id, the nodes as the vector store has them now, or None for those that it lacks. None in
# place of the whole answer means that it cannot be asked.
LiveNodes = Callable[[Sequence[str], MetadataFilters | None], Mapping[str, BaseNode | None] | None]

_WORD = re.compile(r"\w+")


def readable_parents(
    families: Sequence[tuple[BaseNode, BaseNode]],
    docstore: BaseDocumentStore,
    live_nodes: LiveNodes,
    filters: MetadataFilters | None,
) -> dict[str, BaseNode]:
    """Of (parent, a child that was found), by id, the parents whose every chunk may be read.

    It takes one request, or a few for parents that do not list their children.
    """
    live: dict[str, BaseNode | None] = {child.node_id: child for _, child in families}
    own_ids = {parent.node_id for parent, _ in families}  # a parent may be indexed too
    while True:
        chunks = [list(_chunk_ids(parent, child, live)) for parent, child in families]
        if not (unknown := sorted(own_ids.union(*chunks) - live.keys())):
            break
        if (answer := live_nodes(unknown, filters)) is None:
            return {parent.node_id: parent for parent, _ in families}
        live.update(answer)
    passes, readable = compile_filters(filters), {}
    for (parent, _), keys in zip(families, chunks, strict=True):
        children = [c for key in keys if (c := live[key]) is not None and passes(filter_fields(c))]
        indexed = live[parent.node_id]
        if len(children) < len(keys) or (indexed and not passes(filter_fields(indexed))):
            continue
        if all(map(_still_says, children, _first_texts(children, parent, docstore))):
            readable[parent.node_id] = _with_shared_fields(indexed or parent, children)
    return readable


def _chunk_ids(
    parent: BaseNode, found: BaseNode, live: Mapping[str, BaseNode | None]
) -> Iterator[str]:
    """The parent's children, as far as the nodes in `live` lead."""
    yield found.node_id
    if parent.child_nodes:
        yield from (child.node_id for child in parent.child_nodes)
        return
    seen, pending = {found.node_id}, [found]
    for child in pending:
        for link in _links_inward(child, parent):
            if link is None or link.node_id in seen:
                continue
            seen.add(link.node_id)
            neighbour = live.get(link.node_id)
            if neighbour is None:
                yield link.node_id
            elif neighbour.parent_node and neighbour.parent_node.node_id == parent.node_id:
                yield link.node_id
                pending.append(neighbour)


def _links_inward(child: BaseNode, parent: BaseNode) -> list[RelatedNodeInfo | None]:
    """The neighbours on each side where the parent has more words than the child reaches."""
    if (span := _span(child, parent)) is None:
        return []
    text = parent.get_content(MetadataMode.NONE)
    return [
        child.prev_node if _WORD.search(text, 0, span.start) else None,
        child.next_node if _WORD.search(text, span.stop) else None,
    ]


def _span(child: BaseNode, parent: BaseNode) -> slice | None:
    """Where the child stands in the parent's text, if both say where they stand in a document."""
    if not isinstance(child, TextNode) or not isinstance(parent, TextNode):
        return None
    offset, start, end = parent.start_char_idx, child.start_char_idx, child.end_char_idx
    if offset is None or start is None or end is None or start < offset:
        return None
    return slice(start - offset, end - offset)


def _first_texts(
    children: Sequence[BaseNode], parent: BaseNode, docstore: BaseDocumentStore
) -> Iterator[str]:
    """What each child said when it was cut, as far as the docstore knows."""
    if has_filed_parents(docstore, parent.ref_doc_id):
        text = parent.get_content(MetadataMode.NONE)
        return (text[span] if (span := _span(child, parent)) else "" for child in children)
    # Other parsers count a child's place from elsewhere, and their children are stored too.
    stored = (docstore.get_document(child.node_id, raise_error=False) for child in children)
    return (node.get_content(MetadataMode.NONE) if node else "" for node in stored)


def _still_says(child: BaseNode, text: str) -> bool:
    """False if words were taken out of the child, which the parent would give away."""
    now = child.get_content(MetadataMode.NONE)
    return text == now or set(_WORD.findall(text.casefold())) <= set(_WORD.findall(now.casefold()))


def _with_shared_fields(parent: BaseNode, children: Sequence[BaseNode]) -> BaseNode:
    """A document that was moved to another tenant takes its parents along."""
    first, *others = children
    shared = {
        key: value
        for key, value in first.metadata.items()
        if all(key in other.metadata and other.metadata[key] == value for other in others)
    }
    hidden = set(first.excluded_llm_metadata_keys).intersection(first.excluded_embed_metadata_keys)
    gained = sorted(hidden.intersection(shared).difference(parent.metadata))
    moved = {key: shared[key] for key in (*parent.metadata, *gained) if key in shared}
    return with_own_fields(parent, parent.metadata | moved)
