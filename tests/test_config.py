import json

import pytest

from llama_index_hybrid_rerank import HybridConfig, MetadataBoost
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import ROOT, where

AS_TYPED = {
    "typos": False,
    "synonyms": (),
    "phrases": False,
    "metadata_weights": None,
    "boosts": [],
    "max_per_document": None,
}


def test_format_1_opens_whole():
    assert HybridConfig.load(ROOT / "tests/fixtures/config_v1.json").model_dump() == {
        "language": "pt",
        "mode": "reciprocal_rerank",
        "lexical_weight": 0.4,
        "rrf_k": 20,
        "retriever_top_k": 50,
        "exact_identifiers": False,
        "num_queries": 2,
        "pool_size": 12,
        "rerank": True,
        "reranker_model": "acme/reranker",
        "reading": "whole",
        "precision": "fast",
        "reranker_weight": 1.0,
        "blend": 0.25,
        "min_score": 0.1,
        "min_score_model": "acme/reranker",
        "diversity": False,
        "parents": True,
        "top_n": 3,
        "not_found_message": "Não sei.",
        **AS_TYPED,
    }


def test_format_2_opens_whole():
    path = ROOT / "tests/fixtures/config_v2.json"
    saved = json.loads(path.read_bytes())
    assert {"format_version": 2, **HybridConfig.load(path).model_dump()} == saved | AS_TYPED


def test_format_3_opens_whole(tmp_path):
    path = ROOT / "tests/fixtures/config_v3.json"
    config = HybridConfig.load(path)
    assert (config.language, config.typos, config.max_per_document) == ("auto", True, 2)
    assert config.synonyms == (("DPO", "encarregado", "data protection officer"),)
    assert config.metadata_weights == {"title": 2.5}
    assert config.boosts == (
        MetadataBoost(key="updated", half_life_days=365),
        MetadataBoost(filters=where(status="official"), weight=2),
    )
    assert config in {HybridConfig.load(path)}
    config.save(tmp_path / "again.json")
    assert (
        json.loads(path.read_bytes()).items()
        <= json.loads((tmp_path / "again.json").read_bytes()).items()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"synonyms": {"DPO": 3}},
        {"synonyms": ["DPO", "encarregado"]},
        {"synonyms": "no-such-file.csv"},
        {"boosts": MetadataBoost(key="updated", half_life_days=1)},
        {"boosts": [{"key": "updated"}]},
        {"metadata_weights": {"title": -1}},
        {"boosts": [MetadataBoost(key="updated", half_life_days=1, top_n=1)]},
        {"max_per_document": 0},
    ],
)
def test_a_bad_option_for_questions_is_named(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        HybridConfig(**options)


FIXED = {
    "mode": "relative_score",
    "lexical_weight": 0.7,
    "pool_size": 30,
    "reading": "whole",
    "precision": "exact",
    "blend": 0.5,
}


def ranking_of(config):
    return config.model_dump(include=set(FIXED))


def test_format_1_keeps_its_own_defaults_for_what_it_leaves_out(tmp_path):
    (tmp_path / "c.json").write_text('{"format_version": 1, "top_n": 3}')
    assert ranking_of(HybridConfig.load(tmp_path / "c.json")) == FIXED


@pytest.mark.parametrize(
    "named",
    [
        {"mode": "relative_score"},
        {"mode": "dist_based_score"},
        {"lexical_weight": 0.5},
        {"blend": 0},
    ],
)
def test_naming_a_fixed_weight_gives_all_the_defaults_of_format_1(named, tmp_path):
    HybridConfig().save(tmp_path / "c.json")
    assert ranking_of(HybridConfig.load(tmp_path / "c.json").replace(**named)) == FIXED | named
    assert ranking_of(HybridConfig(**named)) == FIXED | named
    assert ranking_of(HybridConfig(top_n=3).replace(**named)) == FIXED | named
    assert ranking_of(HybridConfig.model_validate(named)) == FIXED | named
    assert ranking_of(HybridConfig().model_copy(update=named)) == FIXED | named


def test_a_lexical_weight_leans_an_adaptive_mode_that_was_asked_for(tmp_path):
    HybridConfig(mode="adaptive", lexical_weight=0.2).save(tmp_path / "c.json")
    for config in (HybridConfig(mode="adaptive"), HybridConfig.load(tmp_path / "c.json")):
        leaned = config.replace(lexical_weight=0.3)
        assert (leaned.mode, leaned.lexical_weight, leaned.reading) == ("adaptive", 0.3, "focused")


@pytest.mark.parametrize("change", [{"blend": 0.5}, {"mode": "reciprocal_rerank"}])
@pytest.mark.parametrize(("lean", "kept"), [(0, 0), (0.3, 0.3), (0.5, 0.7)])
def test_a_lean_goes_along_to_fixed_weights(change, lean, kept, tmp_path):
    config = HybridConfig(mode="adaptive", lexical_weight=lean)
    config.save(tmp_path / "c.json")
    for one in (config, HybridConfig.load(tmp_path / "c.json")):
        assert ranking_of(one.replace(**change)) == FIXED | change | {"lexical_weight": kept}


def test_a_saved_pool_grows_with_top_n(tmp_path):
    HybridConfig().save(tmp_path / "c.json")
    saved = HybridConfig.load(tmp_path / "c.json")
    assert [saved.replace(top_n=top_n).pool_size for top_n in (3, 20)] == [12, 20]


@pytest.mark.parametrize(
    ("named", "reading", "precision"),
    [
        ({}, "focused", "fast"),
        ({"mode": "adaptive", "lexical_weight": 0.3}, "focused", "fast"),
        ({"precision": "exact"}, "focused", "exact"),
        ({"reading": "whole"}, "whole", "exact"),
        ({"min_score": 0.1}, "whole", "exact"),
        ({"min_score": 0.1, "precision": "fast"}, "whole", "fast"),
        ({"min_score": 0.1, "reading": "focused"}, "focused", "fast"),
    ],
)
def test_how_the_adaptive_mode_reads(named, reading, precision, tmp_path):
    config = HybridConfig().replace(**named)
    config.save(tmp_path / "c.json")
    for one in (config, HybridConfig.load(tmp_path / "c.json")):
        assert (one.mode, one.reading, one.precision) == ("adaptive", reading, precision)


def test_a_threshold_is_not_carried_to_another_way_of_reading(caplog):
    focused = HybridConfig(min_score=0.1, reading="focused")
    whole = HybridConfig.load(ROOT / "tests/fixtures/config_v1.json")
    for config, change in (
        (focused, {"reading": "whole"}),
        (focused, {"precision": "exact"}),
        (whole, {"reading": "focused"}),
    ):
        with pytest.raises(ConfigurationError, match="Calibrate it again"):
            config.replace(**change)
        assert config.replace(**change, min_score=0.2).min_score == 0.2
    assert whole.replace(precision="exact").min_score == 0.1
    assert "Calibrate it again" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_config_loads_after_an_editor_saved_it_again(tmp_path, encoding):
    config = HybridConfig(language="pt-BR", not_found_message="Não há.")
    path = tmp_path / "new" / "hybrid.json"
    config.save(path)
    path.write_text(path.read_text("utf-8"), encoding)
    assert HybridConfig.load(path).model_dump() == config.model_dump()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "Cannot read"),
        ("[]", "not a HybridConfig"),
        ('{"format_version": 99}', "upgrade"),
        ('{"format_version": 1, "blnd": 1}', "blnd: unknown option"),
        ('{"format_version": 1, "blend": 2}', "blend"),
        ('{"format_version": 1, "rerank": false, "min_score": 0.5}', "reranking is off"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, cause):
    (tmp_path / "c.json").write_text(content)
    with pytest.raises(ConfigurationError, match=cause):
        HybridConfig.load(tmp_path / "c.json")


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_json_nested_too_deeply_is_refused(tmp_path, opening):
    (tmp_path / "deep.json").write_text(opening * 100_000)
    with pytest.raises(ConfigurationError, match="Cannot read the config"):
        HybridConfig.load(tmp_path / "deep.json")


def test_a_mistaken_field_gets_the_near_name():
    with pytest.raises(ConfigurationError, match="use pool_size"):
        HybridConfig(poolsize=3)
