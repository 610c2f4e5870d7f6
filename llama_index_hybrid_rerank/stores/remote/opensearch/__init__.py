"""BM25 in OpenSearch."""
