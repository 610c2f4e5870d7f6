import datetime
import json
import zipfile

import openpyxl
import pytest

from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.evaluation import GoldenSet, Label, Question, evaluate
from llama_index_hybrid_rerank.evaluation.readers import files, tables
from tests.evaluation.support import Canned
from tests.helpers import ROOT

EXPECTED = {"É grátis, não?": ["007", "férias.md"], "Quem paga?": ["frota.md#multas"]}
ROWS = [
    ("É grátis, não?", "007"),
    ("Quem paga?", "frota.md#multas"),
    ("É grátis, não?", "férias.md"),
]


def labels_of(golden):
    return {question.text: [label.name for label in question.labels] for question in golden}


@pytest.fixture
def load(tmp_path):
    def from_content(content, name="golden.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return GoldenSet.load(path)

    return from_content


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("header", [("query", "doc_id"), ("PERGUNTA ", "Documentos esperados")])
def test_tables_as_people_save_them(load, encoding, delimiter, header):
    rows = [("Avaliação, 2024; v2", ""), ("", ""), header, ROWS[0], ("", ""), *ROWS[1:]]
    lines = [delimiter.join(f'"{c}"' if delimiter in c else c for c in row) for row in rows]
    assert labels_of(load("\r\n".join([*lines, "", ""]).encode(encoding))) == EXPECTED


@pytest.mark.parametrize("text", ["É?", "Há ação?", "Pão", "“Férias” – 1º mês", "Você vê?"])
def test_very_short_windows_files(load, text):
    assert list(labels_of(load(f"Pergunta;Documento\n{text};a".encode("cp1252")))) == [text]


def test_decomposed_accents_and_no_break_spaces(load):
    golden = load("query;doc\nAs\u00a0fe\u0301rias;a\nAs férias;b\n")
    assert labels_of(golden) == {"As férias": ["a", "b"]}


def test_rows_appended_in_another_encoding_are_refused(load):
    with pytest.raises(InputError, match="mixes encodings"):
        load("query;doc\nAção;a\n".encode() + "Férias;b\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("a.md; b.md", ["a.md", "b.md"]),
        ("d1|d2", ["d1", "d2"]),
        ("Manual A.pdf, Manual B.pdf", ["Manual A.pdf", "Manual B.pdf"]),
        ("Relatório, final.pdf", ["Relatório, final.pdf"]),
        ("['007', 'b']", ["007", "b"]),
        ("['007' 'b, c']", ["007", "b, c"]),
        ("[007, 12]", ["007", "12"]),
        ("[ 7 12]", ["7", "12"]),
        ("[a.md, b.md]", ["a.md", "b.md"]),
        ("[RH] Férias [v2].md", ["[RH] Férias [v2].md"]),
        ('="007"', ["007"]),
        ("'007", ["007"]),
        ("“trinta dias”", ['"trinta dias"']),
        ("o condutor paga; a empresa só repassa", ['"o condutor paga; a empresa só repassa"']),
    ],
)
def test_what_a_document_cell_may_hold(load, cell, expected):
    assert labels_of(load(f"query\tdoc_id\nq\t{cell}")) == {"q": expected}


def test_every_column(load):
    first, second, third, fourth = load(
        "Pergunta;Arquivo;Seção;Trecho;Nota;Resposta;Sem resposta;Rotulado por;Obs\n"
        "a;frota.md;Multas;;2,0;O condutor.;não;modelo;x\n"
        "b;frota.md;;em 30 dias;;;;;\n"
        "c;;;;;Trinta dias;;;\n"
        "d;;;;;;sim;;\n"
    )
    assert first.labels == (Label(source="frota.md#Multas", grade=2),)
    assert (first.answer, first.model_labelled, second.model_labelled) == (
        "O condutor.",
        True,
        False,
    )
    assert second.labels == (Label(source="frota.md", passage="em 30 dias"),)
    assert third.labels == (Label(answer="Trinta dias"),)
    assert fourth.unanswerable


def test_a_label_column_beside_a_document_is_its_grade(load):
    (question,) = load("query,doc_id,label\nq,a,1\nq,b,0\n")
    assert question.labels == (Label(source="a"), Label(source="b", grade=0))


def test_quotes_typed_inside_a_cell(load):
    assert labels_of(load('query;doc\n"Férias" conta?;"a.md"\n')) == {'"Férias" conta?': ["a.md"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("a,b\n1,2\n", "row 1: no header"),
        ("query,doc_id\n", "no questions"),
        ("title\nquery,doc_id\na,1\nb,\n", "row 4: 'b' has no label"),
        ("query,doc_id\na,1\n,2\n", "row 3: the question is missing"),
        ("query,doc_id\nwell, who?,1\n", "row 2: 3 cells"),
        ("query,doc_id,answer\na,1,\nwell, who?,1,\n", "row 3: 4 cells"),
        ('query,doc_id\na,1\n"b,2\nc,3\n', "row 3: a double quote"),
        ("query,doc_id,grade\na,1,high\n", "row 2: the grade 'high'"),
        ("query,doc_id,grade\na,1,2\na,1,3\n", "row 3: 1 has the grade 3 here and 2 earlier"),
        ("query,doc_id,unanswerable\na,1,yes\n", "row 2: 'a' is marked unanswerable"),
        ("query,doc_id,unanswerable\na,1,maybe\n", "row 2: 'maybe' is neither"),
        ("id,query,doc_id\n1,a,x\n1,b,y\n", "row 3: the id '1'"),
        ("query,pergunta,doc_id\na,b,1\n", "row 2: two columns"),
        ("query;doc_id\na;1,23457E+13\n", "row 2: a spreadsheet rounded"),
    ],
)
def test_what_is_ambiguous_names_row_and_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_workbook_with_a_title_merged_cells_and_padded_numbers(tmp_path):
    rows = [["Avaliação"], [], ["Pergunta", "Documento"], [ROWS[0][0], 7], [None, "férias.md"]]
    book = workbook(tmp_path / "g.xlsx", notes=[["read me"]], data=[*rows, ROWS[1]])
    book["data"]["B4"].number_format = "000"
    book["data"].merge_cells("A4:A5")
    book.save(tmp_path / "g.xlsx")
    assert labels_of(GoldenSet.load(tmp_path / "g.xlsx")) == EXPECTED


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        (
            {"a": [["query", "doc"], ["q", datetime.date(2024, 1, 2)]]},
            "row 2: .* format it as text",
        ),
        ({"a": [["query", "doc"]], "b": [["query", "doc"]]}, "'a', 'b' all hold questions"),
        ({"a": [["x", "y"]]}, "no sheet has a header"),
    ],
)
def test_ambiguous_workbooks(tmp_path, sheets, message):
    workbook(tmp_path / "g.xlsx", **sheets)
    with pytest.raises(InputError, match=message):
        GoldenSet.load(tmp_path / "g.xlsx")


def test_missing_broken_and_oversized_files(tmp_path, load, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        GoldenSet.load(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a readable xlsx"):
        load("query,doc", "g.xlsx")
    monkeypatch.setattr(tables, "_MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 2000)
    with pytest.raises(InputError, match="unpacks to more"):
        GoldenSet.load(tmp_path / "big.xlsx")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load("query,doc_id\na,1\n")


def test_json_lines(load):
    golden = load(
        '{"question": "a", "relevant_passages": ["007", "Manual A.pdf", "o condutor paga"]}\n\n'
        '{"query": "b", "doc_ids": [1.10, 2], "grades": [3, 1], "extra": {"x": 1}}\n'
        '{"query": "c", "relevant": [{"doc_id": "x", "grade": 2}, {"text": "paga"}]}\n'
        '{"query": "d", "relevant_docs": {"doc1": 2, "doc2": 0}}\n'
        '{"question": "e", "relevant_passages": []}\n',
        "g.jsonl",
    )
    assert labels_of(golden) == {
        "a": ["007", "Manual A.pdf", '"o condutor paga"'],
        "b": ["1.10", "2"],
        "c": ["x", '"paga"'],
        "d": ["doc1", "doc2"],
        "e": [],
    }
    assert [label.grade for q in golden.questions[1:] for label in q.labels] == [3, 1, 2, 1, 2, 0]
    assert len(golden.answerable) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"query": "b"', "line 2: not valid JSON"),
        ('"b"', "line 2: expected a JSON object"),
        ('{"doc_id": "b"}', "line 2: the question is missing"),
        ('{"query": ["b"], "doc_id": "b"}', "line 2: expected text"),
        ("[" * 100_000, "line 2: .* nested too deeply"),
    ],
    ids=range(5),
)
def test_bad_json_lines(load, line, message):
    with pytest.raises(InputError, match=message):
        load(f'{{"query": "a", "doc_id": "1"}}\n{line}\n', "g.jsonl")


def test_llama_index_datasets(load):
    pairs = {"queries": {"1": "a"}, "corpus": {"n": "text"}, "relevant_docs": {"1": ["n"]}}
    (question,) = load(json.dumps({**pairs, "mode": "text"}, indent=4), "g.json")
    assert question.labels == (Label(source="n", source_text="text"),)
    example = {
        "query": "a",
        "query_by": {"model_name": "m", "type": "ai"},
        "reference_contexts": ["the driver pays"],
        "reference_answer": "The driver.",
    }
    (question,) = load(json.dumps({"examples": [example]}), "g.json")
    assert question.labels == (Label(passage="the driver pays"),)
    assert (question.answer, question.model_labelled) == ("The driver.", True)


def test_beir_folder(tmp_path):
    (tmp_path / "qrels").mkdir()
    queries = [{"_id": key, "text": "same"} for key in ("01", "02", "03")]
    (tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, queries)))
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n01\t007\t2\n02\tb\t1\n")
    (tmp_path / "qrels/dev.tsv").write_text("03 0 c 1\n09 0 c 1\n")
    first, second = GoldenSet.load(tmp_path)
    assert (first.id, first.labels, second.id) == ("01", (Label(source="007", grade=2),), "02")
    with pytest.raises(InputError, match=r"row 2: .* '09'"):
        GoldenSet.load(tmp_path, split="dev")
    with pytest.raises(InputError, match="choose one of dev, test"):
        GoldenSet.load(tmp_path, split="train")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
def test_a_saved_set_loads_as_it_was(tmp_path, suffix):
    labels = (Label(source="007", grade=2), Label(source="a.md", passage='- diz "sim";\ne não'))
    golden = GoldenSet(
        [
            Question(id="01", text="=1+1?", labels=labels, answer="@dois", model_labelled=True),
            Question(id="02", text="'=x", labels=(Label(answer="é", grade=0.5),), answer="é"),
            Question(id="03", text="Bolo?", unanswerable=True),
        ]
    )
    golden.save(tmp_path / f"g{suffix}")
    assert GoldenSet.load(tmp_path / f"g{suffix}").questions == golden.questions


def test_the_example_is_marked_and_samples_repeat():
    golden = GoldenSet.load(ROOT / "examples" / "golden.csv")
    assert all(question.model_labelled for question in golden)
    assert golden.sample(5).questions == golden.sample(5).questions != golden.questions[:5]
    with pytest.raises(ConfigurationError):
        golden.sample(0)


@pytest.mark.parametrize(
    "name",
    ["expected_ids", "relevant_ids", "IDs relevantes", "source_file", "ground_truth_doc_ids"],
)
def test_other_names_of_the_document_column(load, name):
    assert labels_of(load(f"id,query,{name}\n1,q,a|b")) == {"q": ["a", "b"]}
    assert labels_of(GoldenSet.from_records([{"query": "q", name: ["a"]}])) == {"q": ["a"]}


def test_vague_columns_never_add_to_or_replace_a_document(load):
    assert labels_of(load("query,doc_id,source\nq,a.md,support")) == {"q": ["a.md"]}
    assert labels_of(load("query,doc_id,label,grade\nq,a.md,factual,2")) == {"q": ["a.md"]}
    (question,) = load("query,doc_id,label\nq,a,relevant\nq,b,irrelevant")
    assert [(label.name, label.grade) for label in question.labels] == [("a", 1), ("b", 0)]
    with pytest.raises(InputError, match=r"row 2.*'factual'.*rename"):
        load("query,doc_id,label\nq,a.md,factual")


def test_a_label_object_keeps_its_content():
    passages = [{"source": "a.md", "content": "trinta dias"}]
    golden = GoldenSet.from_records([{"query": "q", "relevant_passages": passages}])
    assert labels_of(golden) == {"q": ['a.md: "trinta dias"']}


def test_bare_records_are_pointed_to_from_records():
    with pytest.raises(ConfigurationError, match="from_records"):
        evaluate(Canned({}), [{"query": "q", "doc_id": "a"}])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.json", "[" * 100_000 + "]" * 100_000),
        ("g.jsonl", '{"query": "q", "doc_id": ' + '{"doc_id": ' * 600 + '"a"' + "}" * 601),
        ("g.tsv", "query\tdoc_id\nq\t['a', " + "1+" * 50_000 + "1, 'b']"),
        ("g.tsv", "query\tdoc_id\nq\t['a', " + "-" * 100_000 + "1, 'b']"),
    ],
    ids=["arrays", "labels", "sums", "signs"],
)
def test_deep_nesting_is_refused_with_its_place(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=r"(line 1|row 2): .*(too deeply|cannot read the list)"):
        GoldenSet.load(tmp_path / name)
