"""The error for a request that no grammar describes."""


class GrammarError(ValueError):
    """The dialect, the tool choice or a tool cannot be expressed as a grammar. The message says which, and why."""
