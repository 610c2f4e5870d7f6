"""The user's index: its live nodes, its dense search, and how BM25 follows it."""
