"""Nodes whose fields keep one type each, so that every store can hold them, and any filters."""

from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import LIST_OPERATORS, TEXT_OPERATORS
from tests.helpers import node, uuid_for

TEXTS = ["", "a", "A", "ab", "1", "None", "d1", "São Paulo", "d'Ávila", '"', "\\", "\\'", "%", "😀"]
TEXTS += ["x\ny", '["a"]', "2024-03-01", "a' OR '1'='1", "a == b"]
INTEGERS = [-3, -2, 0, 1, 2, 2024, 2**53 + 1]
REALS = [-2.5, -0.0, 0.1, 1.0, 1.5, 2024.0]
VALUES = {
    "tenant": TEXTS,
    "seção": TEXTS,
    "a.b c": TEXTS,
    "year": INTEGERS,
    "price": REALS,
    "public": [True, False],
    "groups": [["a"], ["ab", "São Paulo"], ["a", '"', "\\'"]],
    "levels": [[1], [0, 2024]],
}


def typed_nodes(random, count):
    def metadata():
        chosen = {key: random.choice(values) for key, values in VALUES.items()}
        chosen |= {key: None for key in ("tenant", "year") if random.random() < 0.1}
        return {key: value for key, value in chosen.items() if random.random() < 0.75}

    documents = [None, "d1", "d2"]
    return [
        node(uuid_for(str(n)), f"common w{n}", document=random.choice(documents), **metadata())
        for n in range(count)
    ]


def any_filters(random, depth=0):
    parts = [
        any_filters(random, depth + 1) if depth < 2 and random.random() < 0.2 else _leaf(random)
        for _ in range(random.choice([1, 1, 1, 1, 2, 2, 3]))
    ]
    return MetadataFilters(filters=parts, condition=random.choice(["and", "or", "not", None]))


def leaf(key, operator, value):
    # LlamaIndex's model would refuse a boolean, or a list of mixed types.
    return MetadataFilter.model_construct(key=key, operator=FilterOperator(operator), value=value)


def only(*leaves, condition="and"):
    return MetadataFilters(filters=[leaf(*each) for each in leaves], condition=condition)


def _leaf(random):
    key = random.choice([*VALUES, "ref_doc_id", "doc_id", "missing", "id", "text"])
    operator = random.choice(list(FilterOperator))

    def operand():
        fitting = random.choice(VALUES.get(key, TEXTS))
        if random.random() < 0.35:
            return random.choice(random.choice([TEXTS, INTEGERS, REALS, [True, 1e300, 10**30]]))
        return random.choice(fitting) if isinstance(fitting, list) else fitting

    if operator in LIST_OPERATORS:
        return leaf(key, operator, [operand() for _ in range(random.randrange(4))])
    return leaf(key, operator, random.choice(TEXTS) if operator in TEXT_OPERATORS else operand())
