"""The one error that model output can cause."""


class LimitError(Exception):
    """The output went past one of the stream's `Limits`. `limit` is the name of that field."""

    def __init__(self, limit: str, value: int) -> None:
        super().__init__(limit, value)
        self.limit = limit
        self.value = value

    def __str__(self) -> str:
        what = "characters held or in one call" if self.limit == "held" else "levels of JSON nesting"
        return f"the output is past the limit of {self.value} {what}; to allow it, raise Limits({self.limit}=...)"
