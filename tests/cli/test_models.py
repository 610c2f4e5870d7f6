import copy
import pickle
from pathlib import Path

import pytest

from llama_index_hybrid_rerank import LateChunker
from llama_index_hybrid_rerank.cli import models
from llama_index_hybrid_rerank.inference.source import unlisted_prompts
from tests.helpers import ENGLISH_EMBEDDING
from tests.inference.tiny_models import save_tiny_model


@pytest.mark.parametrize(
    ("name", "is_e5"),
    [
        ("intfloat/e5-small-v2", True),
        ("intfloat/multilingual-e5-large", True),
        ("acme/e5-base-legal", True),
        ("intfloat/multilingual-e5-large-instruct", False),
        ("intfloat/e5-mistral-7b-instruct", False),
        ("acme/phase5-base", False),
        (ENGLISH_EMBEDDING, False),
    ],
)
def test_hub_names_of_e5_models(name, is_e5):
    assert bool(unlisted_prompts(name)) == is_e5


@pytest.mark.parametrize(
    ("folder", "is_e5"),
    [("e5-small-v2", True), ("models--intfloat--e5-base/snapshots/0a1b", True), ("mini", False)],
)
def test_the_command_and_the_late_chunker_prompt_a_folder_alike(tmp_path, folder, is_e5):
    Path(tmp_path, "current").symlink_to(save_tiny_model(tmp_path / folder, head=None))
    name = str(tmp_path / "current")
    late = LateChunker(model=name).embed_model
    command = models.load_embedding(models.locate_embedding(name, "en"))
    expected = ("query: ", "passage: ") if is_e5 else ("", "")
    assert (late.encoder.query_prompt, late.encoder.text_prompt) == expected
    assert (command.query_instruction or "", command.text_instruction or "") == expected


@pytest.mark.models
@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_the_exported_embedding_and_its_copies_embed_like_the_original(make_copy):
    source = models.locate_embedding(None, "en")
    exported, original = models.question_embedding(source), models.load_embedding(source)
    assert exported is not original
    for model in (make_copy(exported), exported, make_copy(exported)):
        for embed in ("get_query_embedding", "get_text_embedding"):
            expected = getattr(original, embed)("fine")
            assert getattr(model, embed)("fine") == pytest.approx(expected, abs=1e-4)
