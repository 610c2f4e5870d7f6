"""The default prompts. Each can be replaced with `update_prompts`.

Told to "rewrite" or "copy" anything, a small model tends to give the query back unchanged.
"""

MULTI_QUERY_PROMPT = (
    "A user searched for: {query}\n"
    "\n"
    "Suggest {num_queries} other short search queries that would find the same information, each "
    "with different words or synonyms. Use the same language as the user, and leave codes and "
    "numbers unchanged. Reply only with the queries, one on each line."
)

PASSAGE_PROMPT = (
    "A user searched for: {query}\n"
    "\n"
    "Write one paragraph of about 60 words from a document that explains this and gives the "
    "answer. Use the same language as the user, and leave codes and numbers unchanged. Reply only "
    "with the paragraph."
)
