import pytest
import Stemmer

from llama_index_hybrid_rerank.analysis import Analyzer, detect_language, resolve_language
from llama_index_hybrid_rerank.analysis.stopwords import STOP_WORDS
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.analysis.ranking import wins
from tests.analysis.texts import OTHER_LANGUAGES
from tests.helpers import ROOT


@pytest.mark.parametrize(
    "name", ["pt", "PT", "pt-BR", "pt_BR", "pt_BR.UTF-8", "Portuguese", "português", "por"]
)
def test_codes_locales_and_names(name):
    assert resolve_language(name) == "pt"
    assert wins(name, "contestando", "contestar", "pagar")


@pytest.mark.parametrize("name", ["klingon", "", None, 3])
def test_an_unknown_language_lists_the_known_ones(name):
    with pytest.raises(ConfigurationError, match="pt, ro"):
        Analyzer(name)


@pytest.mark.parametrize("name", [name for name in Stemmer.algorithms() if "porter" not in name])
def test_every_snowball_language_has_stop_words(name):
    analyzer = Analyzer(name)
    assert analyzer(STOP_WORDS[analyzer.language]) == []
    assert analyzer("2024") == ["2024"]


@pytest.mark.parametrize(
    ("language", "query", "right", "wrong"),
    [
        ("zh", "检索", "混合检索很有用", "今天天气很好"),
        ("en", "检索", "混合检索很有用", "检查线索"),
        ("zh", "猫", "我的猫很可爱", "我的狗很可爱"),
        ("zh", "BM25", "使用BM25检索", "使用向量检索"),
        ("ja", "検索", "ハイブリッド検索は便利です", "今日は晴れです"),
        ("ja", "ｻｰﾊﾞｰ", "サーバーが落ちた", "今日は晴れです"),
        ("ko", "서울", "서울에서 살아요", "부산에서 살아요"),
        ("ko", "책", "책을 읽어요", "밥을 먹어요"),
        ("th", "ภาษา", "ฉันเรียนภาษาไทย", "วันนี้ฝนตก"),
        ("hi", "किताब", "मेरी किताबें यहाँ हैं।", "कुतुब मीनार"),
        ("hi", "2024", "वर्ष २०२४", "वर्ष २०२३"),
        ("ar", "احمد", "أَحْمَد", "خالد"),
        ("ar", "مدرسة", "ذهب إلى المدرسة", "ذهب إلى البيت"),
        ("tr", "ısparta", "ISPARTA'da", "Ankara"),
        ("tr", "istanbul", "İSTANBUL'un", "Ankara'nın"),
        ("tr", "Istanbul", "İstanbul", "Ankara"),
        ("ru", "елка", "Ёлки", "дом"),
        ("el", "οδος", "ΟΔΌΣ", "σπίτι"),
        ("de", "strasse", "Straßen", "Weg"),
        ("de", "Haus", "Häuser", "Weg"),
        ("es", "informacion", "las informaciones", "datos"),
        ("es", "energia", "energías", "datos"),
        ("fr", "securite", "la sécurité", "la paix"),
        ("fr", "homme", "l’homme", "la femme"),
        ("it", "universita", "dell'università", "scuola"),
        ("sv", "hår", "hår", "hal"),
        ("en", "cafe", "cafés", "tea"),
        ("und", "Việt", "viet nam", "lao"),
    ],
)
def test_found(language, query, right, wrong):
    assert wins(language, query, right, wrong)


def test_words_with_vowel_signs_stay_whole():
    assert Analyzer("en")("हिन्दी किताब") == ["हिन्दी", "किताब"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("pt", "O motorista paga a multa de trânsito."),
        ("pt", "Ferias de 30 dias para os empregados que nao faltaram."),
        ("en", "The driver pays a fine for speeding."),
        ("es", "El conductor paga la multa de tráfico y los gastos."),
        ("fr", "Le conducteur paie une amende pour les excès de vitesse."),
        ("it", "Il conducente paga la multa per gli eccessi di velocità."),
        ("de", "Der Fahrer zahlt die Strafe für das Parken."),
        ("nl", "De bestuurder betaalt een boete voor het parkeren."),
        ("ru", "Водитель платит штраф."),
        ("ar", "يدفع السائق الغرامة"),
        ("hi", "चालक जुर्माना देता है"),
        ("zh", "司机用 GPS 支付罚款。"),
        ("ja", "運転手が罰金を払います。"),
        ("ko", "운전자가 벌금을 냅니다."),
        ("th", "คนขับจ่ายค่าปรับ"),
    ],
)
def test_detection(language, text):
    assert detect_language(text) == language


@pytest.mark.parametrize("text", ["", "12345", "ZX-450B pump", "Vitamin A"])
def test_detection_without_evidence_gives_the_default(text):
    assert detect_language(text, default="und") == "und"


@pytest.mark.parametrize("text", OTHER_LANGUAGES.values(), ids=OTHER_LANGUAGES)
def test_a_language_that_is_not_ours_gives_the_default(text):
    assert (detect_language(text, default="und"), detect_language(text)) == ("und", "en")


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("pt", "prazo das rescisoes"),
        ("pt", "QUEM PAGA A MULTA DE TRÂNSITO?"),
        ("pt", "A firma ajuda a pagar a faculdade? \ud800"),
        ("zh", "水泵的保修期多长"),
        ("no", "Eg veit ikkje kva han heiter, men ho kjem frå Noreg."),
        ("id", "Pengemudi membayar denda tilang."),
    ],
)
def test_a_short_text_is_not_lost_to_a_close_relative(language, text):
    assert detect_language(text, default="und") == language


def test_every_example_file_is_portuguese():
    files = (ROOT / "examples/knowledge_base").iterdir()
    assert {detect_language(path.read_text("utf-8")) for path in files} == {"pt"}
