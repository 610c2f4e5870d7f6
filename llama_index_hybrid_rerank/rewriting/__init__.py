"""One question to several: LLM rewriters, and the cleaning of what the LLM replies."""
