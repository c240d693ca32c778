"""One choice of a reply, over all of its attempts. It decides whether an attempt may stand, and what to ask next.

An agent takes a turn with no call for the end of its work, and runs whatever calls it gets. So an attempt is *lost* if
any of its calls failed: none of them is sent, and nor is its finish. Its text has gone already, so the next attempt's
is not sent again.

| The attempt                            | Is followed by one that is                              |
|----------------------------------------|---------------------------------------------------------|
| had one call, to a known tool          | forced to call that tool                                |
| had more calls, or no name             | unforced, under a grammar where the server takes one    |
| was thrown away by the server          | unforced, and raw where the server has a slow way to it |
| had reasoning alone                    | unforced, once                                          |
| lacks the call that the client forced  | the same                                                |

Servers let a model write nothing but a `response_format`, so it can never call. A request with tools and a format
therefore starts with a *trial*, without the format. If that brings no call, the client sees nothing of it.
"""

import math

from attrs import frozen
from msgspec.structs import replace

from pipeline.gateway.failure import Failure, upstream_fault
from pipeline.gateway.holding import Holder
from pipeline.gateway.lone_opener import with_opener_as_text
from pipeline.gateway.settings import Settings
from pipeline.gateway.terms import Terms
from pipeline.serving.request import Request
from pipeline.serving.updates import CallEvent, Extra, Update, completes_a_call
from stages.dialects import Dialect
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Note,
    ReasoningDelta,
    Step,
    ToolCall,
)
from stages.merger import finish_reason_for


@frozen
class Plan:
    """How an attempt's request differs from the client's."""

    tool: str = ""  # it is forced to call this
    is_strict: bool = False
    is_trial: bool = False
    is_raw: bool = False

    def applied_to(self, request: Request) -> Request:
        if self.tool:
            request = replace(request, tool_choice="required", named=self.tool)
        if self.is_trial or request.forced:  # the reply is a call, so a format for the answer has nothing to bind
            request = request.unconstrained()
        return replace(request, wants_valid_calls=self.is_strict, wants_raw_text=self.is_raw)


class Turn:
    def __init__(self, index: int, request: Request, settings: Settings) -> None:
        self.index, self._request = index, request
        self._retries, self._insists = settings.retries, settings.retries > 0
        self._runs_stranded = settings.stranded == "run"
        # For the next attempt, or None once the turn is over.
        self.plan: Plan | None = Plan(is_trial=request.wants_json and bool(request.functions) and not request.forced)
        self.failure: Failure | None = None  # if it is over and lost
        self.notes: list[str] = []  # their kinds
        self.losses: list[str] = []  # why it was asked for again, each time
        self._spoke = self._owes_a_call = False  # in any attempt
        self._thought: list[str] = []

    def begin(self, request: Request, patience: float) -> None:
        """An attempt, with the request that its plan gives. `patience` is as for a `Holder`."""
        self._is_trial = self.plan is not None and self.plan.is_trial
        self._is_mute = self._spoke or self._is_trial
        self._is_forced = request.forced
        self._terms = Terms(request, () if self._is_mute else request.stops)
        self._holder = Holder(patience, request.quotable)
        self._failed: list[Note] = []
        self._calls = 0  # whole ones, before any failure
        self._has_more = False  # than those, and the ones that failed
        self._empty_wrapper = ""
        self._earlier = "".join(self._thought)  # the reasoning that was sent, until this attempt's differs from it
        self._repeated = 0  # how much of that has come again
        self._trial_thought: list[Event] = []

    def read_as(self, dialect: Dialect) -> None:
        self._holder.dialect = dialect

    @property
    def stop(self) -> str | None:
        return self._terms.stop

    @property
    def deadline(self) -> float:
        return self._holder.deadline

    @property
    def has_sent_a_call(self) -> bool:
        return self._holder.has_sent

    @property
    def has_lost_a_call(self) -> bool:
        """Whether a call of this attempt has failed or was withheld."""
        return bool(self._failed or self._has_more or self._terms.refusals)

    def apply(self, update: Update) -> Update:
        """What the client gets of an update. An empty one gives the calls that are due to go live."""
        update.step = with_opener_as_text(update.step, self._spoke)
        update = self._terms.apply(update)
        events: list[Event] = []
        if update.extra is not None and update.extra.message.get("refusal") and not self._is_trial:
            self._spoke = True
        for event in update.step.events:
            if type(event) is Finished:
                return self._finish(update, events, is_cut=event.reason == "length")
            if kept := self._kept(event):
                events += self._holder.take(kept)
        events += self._holder.wake()
        return Update(self.index, Step(tuple(events)), None if self._is_trial else update.extra)

    def flush(self, update: Update) -> Update:
        """The same for the last text of an attempt that has failed."""
        self._holder.patience = math.inf
        events = [*self.apply(update).step.events, *self._holder.release(), *self._terms.flush()]
        self._withhold_all()
        return Update(self.index, Step(tuple(event for event in events if not isinstance(event, CallEvent))))

    def _kept(self, event: Event) -> Event | None:
        if type(event) is ContentDelta:
            self._spoke = self._spoke or not (self._is_trial or event.text.isspace())
            return None if self._is_mute else event
        if type(event) is ReasoningDelta:
            if not self._is_trial:
                return self._news_in(event)
            self._trial_thought.append(event)
            return None
        if type(event) is Note:
            self._note(event)
        elif isinstance(event, (ToolCall, CallDelta)) and event.name is not None and self._failed:
            self._withhold()
            return None
        self._calls += completes_a_call(event)
        return event

    def _news_in(self, event: ReasoningDelta) -> Event | None:
        """An attempt's reasoning is left out for as long as it repeats the last one's, as it may at temperature 0."""
        if self._earlier:
            if self._earlier.startswith(event.text, self._repeated):
                self._repeated += len(event.text)
                return None
            self._thought, self._earlier = [self._earlier[: self._repeated], event.text], ""
            return ReasoningDelta("\n\n" + "".join(self._thought))
        self._thought.append(event.text)
        return event

    def _note(self, note: Note) -> None:
        self.notes.append(note.kind)
        self._has_more |= note.kind == "withheld_call"
        if note.kind == "empty_wrapper":
            self._empty_wrapper = note.raw
        elif note.failed or (note.kind == "stranded_call" and not self._runs_stranded):
            self._failed.append(note)
            self._holder.patience = math.inf

    def _withhold(self) -> None:
        self.notes.append("withheld_call")
        self._has_more = True

    def _withhold_all(self) -> None:
        if self._calls:
            self._withhold()
        self._calls = 0

    def _finish(self, update: Update, events: list[Event], is_cut: bool) -> Update:
        self.notes += self._terms.refusals
        held, stands = self._holder.release(), True
        if not self._request.parallel and self._calls:  # what came after the one call that was wanted does not count
            is_cut, self._failed = is_cut and not self.has_lost_a_call, []
        if self._is_trial and not (self._calls or self._failed):
            self.plan = Plan()
            return Update(self.index, Step())
        broke = CallAborted in map(type, held)  # at the limit too: SDKs make a whole-looking call of what they have
        if (not is_cut or (broke and self.has_sent_a_call)) and (loss := self._loss(broke)):
            held = [event for event in held if not isinstance(event, CallEvent)]
            stands = not self._ask_again(loss)
            self._withhold_all()
        if not stands:
            return Update(self.index, Step((*events, *held)))
        self.plan = None
        shown = [ContentDelta(self._empty_wrapper)] if self._empty_wrapper and not (self._spoke or self._calls) else []
        ending = Finished(finish_reason_for("length" if is_cut else "stop", bool(self._calls)))
        step = Step((*self._trial_thought, *events, *held, *shown, ending))
        return Update(self.index, step, update.extra or Extra(), update.stop)

    def _loss(self, broke: bool) -> str | None:
        """What is wrong with an attempt that the model ended."""
        # A client that names a tool has said that it wants no other.
        harmless = ("extra_call", "unwanted_call") if self._request.named or not self._is_forced else ("extra_call",)
        refusal = next((kind for kind in self._terms.refusals if kind not in harmless), None)
        if self._failed or refusal or broke:
            return self._failed[0].kind if self._failed else refusal or "broken_live_call"
        if self._calls or (self.stop and not self._is_forced):
            return None
        if self._is_forced or (self._owes_a_call and (self._is_mute or not self._spoke)):
            return "missing_call"
        is_blank = not (self._spoke or self._empty_wrapper)
        return "only_reasoning" if is_blank and self._terms.reasoned and "only_reasoning" not in self.losses else None

    def _ask_again(self, loss: str) -> bool:
        """Make the next plan, or give up. False if the attempt is to stand instead, without its calls."""
        if loss == "only_reasoning" and not self._retries:
            return False
        if not (self._insists or self._is_forced or self.has_sent_a_call):
            return False
        self._owes_a_call |= loss != "only_reasoning"
        if self.has_sent_a_call or not self._retries:
            self.plan, self.failure = None, self._given_up(loss)
            return True
        is_seen = not self._failed or any(note.raw or note.tool for note in self._failed)
        if is_seen or self.losses:  # the attempt after a first one that was thrown away may only show what went wrong
            self._retries -= 1
        self.losses.append(loss)
        self.notes.append("retried")
        if self._failed:
            tool = "" if self._request.constrained and not self._is_trial else self._own_tool()
            self.plan = Plan(tool, is_seen and not tool, self._is_trial and not tool, is_raw=not is_seen)
        return True

    def _own_tool(self) -> str:
        """That of the failed call, if it was the only call. Forcing one of several would run half of the turn."""
        if len(self._failed) != 1 or self._calls or self._has_more or len(self._failed[0].calls) > 1:
            return ""
        [note] = self._failed
        return self._request.allowed.meant(note.calls[0].name if note.calls else note.tool) or ""

    def _given_up(self, loss: str) -> Failure:
        """A status of 502 is one that clients retry."""
        if self._request.forced:
            self.notes.append("missing_call")
            advice = "`unbraid doctor` shows if this server can force a call"
            return upstream_fault("tool_choice_ignored", f"tool_choice was not met ({loss}): {advice}")
        problem = "broke off a tool call in mid-stream" if self.has_sent_a_call else "made a call that is not valid"
        return upstream_fault("unreadable_call", f"the model {problem} ({', '.join([*self.losses, loss])})")
