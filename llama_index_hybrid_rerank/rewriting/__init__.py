"""One question to several: LLM rewriters, the cleaning of their replies, and a user's own."""
