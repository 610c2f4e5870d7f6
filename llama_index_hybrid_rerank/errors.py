"""The errors that this package raises."""


class HybridRerankError(Exception):
    """The base of every error that this package raises itself."""


class ConfigurationError(HybridRerankError, ValueError):
    """An option is unknown, out of range or contradicts another."""


class InputError(HybridRerankError, ValueError):
    """A file, node or question is malformed or past a stated limit."""


class FilterError(HybridRerankError, ValueError):
    """A filter cannot be evaluated, so nothing was searched."""


class StoreError(HybridRerankError):
    """A store could not be opened, read or written."""


class NotCopyableError(StoreError, TypeError):
    """A store on a server was pickled or deep-copied. Python raises `TypeError` for such things."""


class RerankError(HybridRerankError):
    """A reranker gave no usable scores."""


class StageTimeoutError(HybridRerankError, TimeoutError):
    """A retriever, rewriter or reranker ran past its timeout, or would have."""


class RefusedError(StageTimeoutError):
    """A dependency is full or hangs, so it was not called."""


class MissingExtraError(HybridRerankError, ImportError):
    """An optional dependency is not installed."""
