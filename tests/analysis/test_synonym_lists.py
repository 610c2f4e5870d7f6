import pytest

from llama_index_hybrid_rerank import BM25Retriever, HybridConfig
from llama_index_hybrid_rerank.errors import HybridRerankError

GROUPS = (("DPO", "encarregado", "oficial de proteção"), ("VR", "vale-refeição"))
ROWS = "DPO,encarregado,oficial de proteção\nVR,vale-refeição\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ROWS),
        ("a.CSV", ROWS.replace(",", ";").replace("\n", ";;\r\n;;;;\r\n")),
        ("a.tsv", ROWS.replace(",", "\t")),
        ("a.csv", f"sep=,\nGlossário\n\n# do RH, 2024\n{ROWS}"),
        ("a.csv", f"Exportado em 3 de maio, por Ana\n\nTERM,SYNONYM 1,SYNONYM 2\n{ROWS}"),
        (
            "a.csv",
            "Sigla;Sinônimos;Obs.\nDPO;encarregado, oficial de proteção;LGPD\nVR;vale-refeição",
        ),
        ("a.csv", 'DPO,"encarregado; oficial de proteção"\n"VR", "vale-refeição"'),
        (
            "a.csv",
            "Dept,Term,Alias,Alias 2\nTI,DPO,encarregado,oficial de proteção\nRH,VR,vale-refeição",
        ),
        ("a.csv", f"sigla,termo\n{ROWS}"),
        ("a.csv", "Sigla;Descrição\nDPO;encarregado|oficial de proteção\nVR;vale-refeição"),
        (
            "a.csv",
            "acronym,term,description\nDPO,encarregado|oficial de proteção,x\nVR,vale-refeição,y",
        ),
        ("a.txt", f"# RH, 2024\n\n{ROWS.replace(',', ' , ')}"),
        ("a.txt", "DPO => encarregado, oficial de proteção\nVR, vale-refeição => VR\n"),
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert HybridConfig(synonyms=tmp_path / name).synonyms == GROUPS


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'SSMA,"saúde, segurança"'), ("a.txt", r"SSMA, saúde\, segurança")],
)
def test_a_comma_can_belong_to_a_name(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert HybridConfig(synonyms=str(tmp_path / name)).synonyms == (("SSMA", "saúde, segurança"),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'a,b\n"c,d\ne,f\n', "line 2: a double quote"),
        ("a.txt", "a, b\nc =>\n", "line 2: '=>'"),
        ("a.txt", "DPO: encarregado\nVR: vale\n", "has no synonyms"),
        ("a.txt", "a," + "b" * 300, "line 1: the limit"),
        ("a.txt", "a,b\n" * 2_000_000, "limit of 5 MB"),
        ("a.xlsx", "", "read from CSV"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(HybridRerankError, match=message):
        BM25Retriever([], synonyms=tmp_path / name)


def test_a_synonym_that_could_head_a_column_is_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("DPO,officer\nnickname,alias\n", encoding="utf-8")
    groups = HybridConfig(synonyms=tmp_path / "a.csv").synonyms
    assert groups == (("DPO", "officer"), ("nickname", "alias"))
