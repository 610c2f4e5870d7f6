import pytest
from llama_index.core import SimpleDirectoryReader

from llama_index_hybrid_rerank import RecursiveChunker, hybrid_query_engine
from tests.helpers import MULTILINGUAL_RERANKER, ROOT, ScriptedLLM, ids, node
from tests.indexes import KINDS, index_over, vector_store

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def nodes(multilingual_embedding):
    documents = SimpleDirectoryReader(
        ROOT / "examples/knowledge_base", file_metadata=lambda path: {}, filename_as_id=True
    ).load_data()
    return multilingual_embedding(RecursiveChunker(language="pt", chunk_size=256)(documents))


@pytest.mark.parametrize("kind", KINDS)
async def test_the_whole_engine(kind, nodes, multilingual_embedding):
    index = index_over(vector_store(kind), embed_model=multilingual_embedding)
    index.insert_nodes(nodes)
    llm = ScriptedLLM(replies=["Resposta."])
    engine = hybrid_query_engine(index, language="pt", llm=llm, min_score=0.02, pool_size=10)
    assert engine.reranker.model == MULTILINGUAL_RERANKER

    assert "ERR-4021" in engine.query("O que significa o erro ERR-4021?").source_nodes[0].text
    paraphrase = await engine.aquery("Tenho cobertura para ir ao dentista?")
    assert "odontológico" in paraphrase.source_nodes[0].text
    assert engine.query("Qual é a receita de bolo de cenoura?").metadata == {"not_found": True}
    assert len(llm.prompts) == 2


@pytest.fixture(params=["auto", None])
def search_with(request, nodes, multilingual_embedding):
    def search(question, **texts):
        index = index_over(vector_store("default"), embed_model=multilingual_embedding)
        index.insert_nodes([*nodes, *(node(key, text) for key, text in texts.items())])
        engine = hybrid_query_engine(index, language="pt", reranker=request.param)
        return ids(engine.retrieve(question))

    return search


def test_dense_searchs_winner_reaches_the_llm_past_chance_matches(search_with):
    assert "answer" in search_with(
        "Tive um vazamento de dados, quem devo avisar?",
        trap="Quem tiver horas extras deve avisar o gestor, se a escala não tiver folga.",
        answer="Incidentes de segurança com dados pessoais são comunicados ao encarregado.",
    )


def test_a_word_of_another_language_does_not_put_its_look_alike_first(search_with):
    found = search_with(
        "Can I ask the company to erase my personal data?",
        trap="Esta norma entra em vigor na data de sua publicação.",
        answer="O titular pode pedir à empresa a eliminação de seus dados pessoais.",
    )
    assert "answer" in found
    assert found[0] != "trap"
