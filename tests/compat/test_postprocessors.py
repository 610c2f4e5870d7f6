import asyncio
import pickle
import threading
from typing import Any

from llama_index.core import Settings
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from llama_index_hybrid_rerank.compat.postprocessors import (
    PicklablePostprocessor,
    attributes,
    unobserved_copy,
)
from tests.helpers import hits


class Stock(BaseNodePostprocessor):
    option: Any = None
    other: int = 1
    _client: str = PrivateAttr(default="client")

    def _postprocess_nodes(self, nodes, query_bundle=None):
        with self.callback_manager.event(CBEventType.RERANKING):
            return [active_span_id.get(), *nodes]


class Mended(Stock, PicklablePostprocessor):
    pass


def test_pickling_deletes_an_unpicklable_field_from_the_original():
    stock, mended = Stock(option=threading.Lock()), Mended(option=threading.Lock())
    pickle.dumps([stock, mended])
    assert (hasattr(stock, "option"), hasattr(mended, "option")) == (False, True)


def test_unpickling_counts_every_field_as_given_though_the_state_tells_which_were():
    stock, mended = pickle.loads(pickle.dumps([Stock(option=2), Mended(option=2)]))
    assert "other" in stock.model_fields_set
    assert mended.model_fields_set == {"option"}


def test_private_attributes_are_kept_apart_from_the_fields():
    assert "_client" not in vars(Stock())
    assert attributes(Stock(option=2)).items() >= {"option": 2, "_client": "client"}.items()


def test_a_postprocessors_only_span_is_a_wrapper_around_its_hook():
    assert Stock().postprocess_nodes([])[0].startswith("Stock._postprocess_nodes")
    unobserved = unobserved_copy(Stock())
    assert unobserved.postprocess_nodes([]) == [None]
    assert asyncio.run(unobserved.apostprocess_nodes([])) == [None]


def test_a_new_callback_manager_has_the_global_handlers_until_they_are_replaced(monkeypatch):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    monkeypatch.setattr(Settings, "callback_manager", CallbackManager([handler]))
    unobserved_copy(Stock()).postprocess_nodes(hits("a"))
    assert handler.get_events() == []
    Stock().postprocess_nodes(hits("a"))
    assert len(handler.get_events()) == 2
