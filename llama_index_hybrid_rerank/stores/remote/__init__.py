"""What the stores that live in a search server have in common."""
