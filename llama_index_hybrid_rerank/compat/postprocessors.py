"""The insides of LlamaIndex's postprocessors: how they are pickled, traced and hold their keys."""

import copy
import inspect
import pickle
from typing import Any, ClassVar

from llama_index.core.callbacks import CallbackManager
from llama_index.core.postprocessor.types import BaseNodePostprocessor


class PicklablePostprocessor(BaseNodePostprocessor):
    """Mends LlamaIndex's pickling.

    That deletes an unpicklable field from the original too, and the copy takes the field's
    default for it. It also makes every option of the copy count as given by the user.
    """

    # Fields for which a default is no substitute, so pickle is left to refuse them.
    _never_dropped: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        state = super(PicklablePostprocessor, copy.copy(self)).__getstate__()
        state["__dict__"] |= {k: v for k, v in vars(self).items() if k in self._never_dropped}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in vars(self) and not field.is_required():
                vars(self)[name] = field.get_default(call_default_factory=True)
        self.model_fields_set.intersection_update(state["__pydantic_fields_set__"])


def attributes(holder: object) -> dict[str, Any]:
    """An object's attributes, with those that pydantic keeps apart, such as an SDK's client."""
    private = getattr(holder, "__pydantic_private__", None)
    return {**getattr(holder, "__dict__", {}), **(private if type(private) is dict else {})}


def lost_in_pickling(postprocessor: BaseNodePostprocessor) -> list[str]:
    """The attributes, callbacks aside, that LlamaIndex would drop and the copy would miss."""
    pickled = postprocessor.model_copy()
    unpickled = pickle.loads(pickle.dumps(pickled))
    kept = attributes(pickled).keys() & attributes(unpickled).keys()
    return sorted(attributes(postprocessor).keys() - kept - {"callback_manager"})


def unobserved_copy(postprocessor: BaseNodePostprocessor) -> BaseNodePostprocessor:
    """A shallow copy that opens no span and calls no callback handler."""
    silent = CallbackManager()
    silent.set_handlers([])  # it starts with the global ones
    unobserved = postprocessor.model_copy(update={"callback_manager": silent})
    for name in ("_postprocess_nodes", "_apostprocess_nodes"):
        vars(unobserved)[name] = inspect.unwrap(getattr(type(unobserved), name)).__get__(unobserved)
    return unobserved
