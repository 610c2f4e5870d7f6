"""Lexical stores: where nodes and their terms live."""
