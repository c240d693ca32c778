"""The shape of a pipeline, as an immutable value."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from attrs import evolve, field, frozen

from stages import Content, Deferral, Merger, Reasoning, Scanner, StageFactory, ToolCalls
from stages.events import ContentDelta, ReasoningDelta
from stages.items import ContentBoundary, Finish, ReasoningBoundary
from stages.reports import CallSpan

Chain = tuple[StageFactory, ...]


class GraphError(ValueError):
    """A graph that cannot work."""


def name_of(stage: Any) -> str:
    return str(getattr(stage, "__name__", None) or (name_of(stage.func) if hasattr(stage, "func") else repr(stage)))


@frozen
class Lane:
    """Stages that get the items of these types, and the finish."""

    takes: tuple[type, ...]
    stages: Chain


@frozen(repr=False, cache_hash=True)
class Graph:
    """Items go down the `trunk`, through the lane that takes their type if there is one, and down the `tail`.

    Start from `DEFAULT_GRAPH`. Each method returns a new graph, or raises `GraphError`.
    """

    trunk: Chain
    lanes: tuple[Lane, ...]
    tail: Chain
    _essential: Chain = field(default=())  # stages that can be replaced but not removed

    def __attrs_post_init__(self) -> None:
        if not (self.trunk and self.tail):
            raise GraphError("a graph needs a scanner and a merger: start from pipeline.DEFAULT_GRAPH")
        stages = list(self)
        for stage in stages:
            _check_factory(stage)
            if stages.count(stage) > 1:
                raise GraphError(f"{name_of(stage)} is in the graph twice: subclass it to use it in a second place")
        taken: list[type] = []
        for kind in (kind for lane in self.lanes for kind in lane.takes):
            if not isinstance(kind, type) or issubclass(Finish, kind):
                raise GraphError(f"a lane cannot take {kind!r}: pass the class of the items that it is for")
            if rival := next((each for each in taken if issubclass(kind, each) or issubclass(each, kind)), None):
                raise GraphError(f"a lane already takes {rival.__name__}: put your stage before or after that lane's")
            taken.append(kind)

    def __iter__(self) -> Iterator[StageFactory]:
        yield from self.trunk
        for lane in self.lanes:
            yield from lane.stages
        yield from self.tail

    def __repr__(self) -> str:
        def chain(stages: Chain) -> str:
            return " -> ".join(map(name_of, stages))

        lanes = [f"  | {lane.takes[0].__name__}: {chain(lane.stages) or '(as is)'}" for lane in self.lanes]
        return "\n".join([chain(self.trunk), *lanes, "-> " + chain(self.tail)])

    @property
    def merger(self) -> StageFactory:
        """The stage of the tail that turns the `Finish` into `Finished`."""
        return next((stage for stage in self.tail if stage in (*self._essential, Merger)), self.tail[-1])

    def before(self, anchor: StageFactory, stage: StageFactory) -> "Graph":
        """Put a stage directly before another, in the trunk, lane or tail that holds it."""
        return self._splice(anchor, (stage, anchor))

    def after(self, anchor: StageFactory, stage: StageFactory) -> "Graph":
        """Put a stage directly after another, in the trunk, lane or tail that holds it."""
        return self._splice(anchor, (anchor, stage))

    def replace(self, old: StageFactory, new: StageFactory) -> "Graph":
        essential = tuple(new if stage == old else stage for stage in self._essential)
        return evolve(self._splice(old, (new,)), essential=essential)

    def remove(self, stage: StageFactory) -> "Graph":
        if stage in self._essential:
            raise GraphError(f"no other stage does the work of {name_of(stage)}: replace it instead of removing it")
        return self._splice(stage, ())

    def with_lane(self, takes: type | tuple[type, ...], *stages: StageFactory) -> "Graph":
        """Add a lane for items of your own type, which a stage of yours in the trunk makes."""
        if not (takes and stages):
            raise GraphError("a lane needs a type to take and at least one stage")
        return evolve(self, lanes=(*self.lanes, Lane(takes if isinstance(takes, tuple) else (takes,), stages)))

    def _splice(self, old: StageFactory, new: Chain) -> "Graph":
        if old not in list(self):
            raise GraphError(f"{name_of(old)} is not in the graph, which has {', '.join(map(name_of, self))}")

        def splice(chain: Chain) -> Chain:
            return tuple(each for stage in chain for each in (new if stage == old else (stage,)))

        lanes = tuple(Lane(lane.takes, splice(lane.stages)) for lane in self.lanes)
        return evolve(self, trunk=splice(self.trunk), lanes=lanes, tail=splice(self.tail))


def _check_factory(stage: Callable[..., Any]) -> None:
    if not callable(stage):
        raise GraphError(f"{stage!r} cannot make a stage: pass its class, so that each stream gets one of its own")
    if inspect.iscoroutinefunction(stage) or inspect.iscoroutinefunction(getattr(stage, "feed", None)):
        raise GraphError(f"{name_of(stage)} awaits, which would hold up every stream: pass it to stream(then=[...])")
    if isinstance(stage, type) and not hasattr(stage, "feed"):
        raise GraphError(f"{name_of(stage)} is not a stage: give it a feed(item) method")
    try:
        inspect.signature(stage).bind(None)
    except TypeError:
        raise GraphError(
            f"{name_of(stage)} is built as {name_of(stage)}(options): have it take that argument"
        ) from None


DEFAULT_GRAPH = Graph(
    trunk=(Scanner, Deferral),
    lanes=(
        Lane((ReasoningDelta, ReasoningBoundary), (Reasoning,)),
        Lane((ContentDelta, ContentBoundary), (Content,)),
        Lane((CallSpan,), (ToolCalls,)),
    ),
    tail=(Merger,),
    essential=(Scanner, Deferral, ToolCalls, Merger),
)
