"""Stand-ins and checks for the rerankers' tests."""

import json
import re
import time
import traceback

from llama_index_hybrid_rerank.postprocessors.base import BaseRerank


class TableRerank(BaseRerank):
    """Looks each passage's text up in `table`."""

    table: dict
    delay: float = 0.0

    @classmethod
    def class_name(cls):
        return "TableRerank"

    def score(self, query, nodes):
        time.sleep(self.delay)
        return [self.table[node.get_content()] for node in nodes]


def worths(prompt):
    """The test's passages state their own worth, as in "w3"."""
    passages = re.findall(r'<passage id="(\d+)">\n(.*?)\n</passage>', prompt, re.DOTALL)
    return {int(i): max(map(int, re.findall(r"\bw(\d+)", t)), default=0) for i, t in passages}


def grader(prompt):
    return json.dumps({"grades": [{"id": i, "grade": w} for i, w in worths(prompt).items()]})


def ranker(prompt):
    worth = worths(prompt)
    return json.dumps({"ranking": sorted(worth, key=worth.get, reverse=True)})


def everything_shown(component):
    """Every way in which a component gets printed or saved."""
    views = (component, repr(component), component.to_dict(), component.to_json())
    return " ".join(map(str, views))


def whole_story(error):
    """An error with its traceback, and the errors behind it, hidden ones too."""
    if error is None:
        return ""
    behind = whole_story(error.__cause__ or error.__context__)
    return f"{error!r} {''.join(traceback.format_exception(error))} {behind}"
