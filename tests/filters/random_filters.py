"""Seeded random metadata and filters, drawn from values that engines tend to treat differently."""

from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import (
    LIST_OPERATORS,
    TEXT_OPERATORS,
    compile_filters,
    filter_fields,
)
from tests.helpers import node

KEYS = ["tenant", "a", "a.b", 'odd "key"[0]', "", "seção", "doc_id", "_node_type"]
STRINGS = [
    *["", " ", "a", "A", "ab", "b", "1", "1.0", "true", "None", "d1", "São João", "SÃO", "İ", "ΟΣ"],
    *["a*", "a?b", "\\", "%", "_", "d'Ávila", '"', ":x", "x\ny", "\uffff", "😀"],
    *["2024-03-01", "2024-03-01T10:00:00", "2024-03-01T10:30:00", "2024-03-01T1", "2024-12-31"],
    *["z" * 300, "z" * 40_000 + "São"],
]
NUMBERS = [0, -0.0, 1, 1.0, 2, -1, -2.5, 0.1, 2024, 1e300, 2**53, 2**53 + 1, 2.0**53, 10**18 + 1]


def random_nodes(random, count):
    """Every node has the word "common". Lengths repeat, so that many scores tie."""
    return [
        node(
            f"n{number}",
            "common" + " filler" * random.randrange(4),
            document=random.choice([None, "d1", "d2"]),
        ).model_copy(update={"metadata": _metadata(random)})
        for number in range(count)
    ]


def random_filters(random, depth=0):
    parts = [
        random_filters(random, depth + 1) if depth < 2 and random.random() < 0.2 else _leaf(random)
        for _ in range(random.choice([0, 1, 1, 1, 1, 1, 1, 2, 2, 3]))
    ]
    return MetadataFilters(filters=parts, condition=random.choice(["and", "or", "not", None]))


def passing_ids(nodes, filters):
    passes = compile_filters(filters)
    return {each.node_id for each in nodes if passes(filter_fields(each))}


def _metadata(random):
    return {key: _field(random) for key in KEYS if random.random() < 0.7}


def _field(random):
    shape = random.random()
    if shape < 0.6:
        return _scalar(random)
    if shape < 0.85:
        return [_scalar(random) for _ in range(random.randrange(4))]
    return random.choice([None, True, False, [None], [["a"]], {}, {"b": _scalar(random)}])


def _scalar(random):
    return random.choice(STRINGS if random.random() < 0.6 else NUMBERS)


def _leaf(random):
    operator = random.choice(list(FilterOperator))
    if operator in LIST_OPERATORS:
        value = [_scalar(random) for _ in range(random.randrange(4))]
    else:
        value = random.choice(STRINGS) if operator in TEXT_OPERATORS else _scalar(random)
    key = random.choice([*KEYS, "ref_doc_id", "missing"])
    # LlamaIndex's model would refuse a list of mixed types.
    return MetadataFilter.model_construct(key=key, operator=operator, value=value)
