"""The insides of `FaissMapVectorStore`."""

from typing import Any


def id_maps(store: Any) -> tuple[dict[str, int], dict[int, str]]:
    """The store's own maps, to read and to change: from node ids to Faiss's, and back."""
    return store._node_id_to_faiss_id_map, store._faiss_id_to_node_id_map
