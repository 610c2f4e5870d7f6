"""BM25 as sparse vectors in Qdrant."""
