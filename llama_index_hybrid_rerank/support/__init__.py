"""Plumbing that every package shares. Nothing here knows about search or LlamaIndex."""
