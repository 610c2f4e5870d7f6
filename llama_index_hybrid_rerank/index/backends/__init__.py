"""What we know about the vector stores of LlamaIndex: how to filter, list and fetch in each."""
