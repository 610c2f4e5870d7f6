"""BM25 in PostgreSQL."""
