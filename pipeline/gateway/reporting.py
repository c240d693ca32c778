"""The operator's log: one line for each request that fails or is retried. It holds no prompt, output or key."""

import logging
import os
import re
import traceback

from attrs import Factory, define

from pipeline.gateway.failure import Failure, HttpHeaders, upstream_fault
from pipeline.serving.request import RequestError
from stages.errors import LimitError

log = logging.getLogger("unbraid.gateway")

_LEFT = 499  # nginx's status for a client that hung up
_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")
_FRAMES = 3  # the innermost, which are named for a fault


@define
class Report:
    """How one request went."""

    id: str
    status: int = _LEFT  # a stream that failed has its error's
    failure: Failure | None = None
    losses: list[str] = Factory(list)  # why the upstream was asked again
    notes: list[str] = Factory(list)

    def write(self, method: str, route: str, seconds: float) -> None:
        causes = [f"asked again after {', '.join(self.losses)}"] if self.losses else []
        if "truncated_prompt" in self.notes:
            causes.append("the upstream cut the prompt to fit its context")
        if self.failure is not None:
            causes.append(self.failure.cause)
        if causes:
            line = f"{self.id} {method[:16]} {route} {self.status} in {seconds:.1f} s: {'; '.join(causes)}"
            log.log(
                logging.ERROR if self.status >= 500 else logging.WARNING, "%s", line.encode("unicode_escape").decode()
            )


def request_id(headers: HttpHeaders) -> str:
    """The client's own, if it has sent a plain one."""
    given = dict(headers).get(b"x-request-id", b"")
    return given.decode() if _PLAIN_ID.fullmatch(given) else "req_" + os.urandom(12).hex()


def explained(error: Exception) -> Failure:
    """An error's own text may quote the request, so the cause that is logged is only its field, or type and place."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, RequestError):
        return Failure(400, str(error), {"param": error.param or None}, cause=f"refused {error.param or 'the body'}")
    if isinstance(error, RecursionError):
        return Failure(400, "the request is nested too deeply")
    if isinstance(error, LimitError):
        return upstream_fault("output_limit", f"the model's output is past the {error.limit} limit of {error.value}")
    frames = reversed(traceback.extract_tb(error.__traceback__)[-_FRAMES:])
    cause = f"gateway_fault: {type(error).__name__} at " + " from ".join(
        f"{each.filename}:{each.lineno}" for each in frames
    )
    return Failure(500, "the gateway failed: its log has the place", {"code": "gateway_fault"}, cause=cause)
