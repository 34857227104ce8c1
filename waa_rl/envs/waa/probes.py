"""Telling the guest server and the scorers apart by their `/probe` bodies, never by their ports."""

import asyncio
from typing import Any, Literal

from waa_rl.envs.waa.http import Answer, Server, retried
from waa_rl.envs.waa.started import TOKEN_VARIABLE
from waa_rl.episode import Fault
from waa_rl.errors import UserError

ScorerKind = Literal["waa_rl", "openadapt", "simulated"]

_BY_HAND = "docs/reference/scorer.md"
_SILENT_SCORER = (
    "The port takes connections but nothing answers. Start the scorer; if it runs, the container's NAT is "
    f"sending port 5050 to Windows and needs the exemption in {_BY_HAND}."
)
_NO_SCORER = f"Start the scorer: mode=vms vms.action=up does that, and {_BY_HAND} shows it by hand."
_NO_GUEST = "mode=vms vms.action=up starts a VM, or revives one that it has started (docs/guide/2-connect-a-vm.md)."


def scorer_kind(probe: dict[str, Any]) -> ScorerKind:
    return "simulated" if probe.get("simulated") else "waa_rl" if probe["service"] == "waa_rl_scorer" else "openadapt"


def _role(answer: Answer | Fault) -> str | None:
    if isinstance(answer, Fault):
        return None
    if answer.status == 200 and answer.fields.get("status") == "Probe successful":
        return "guest"
    known = answer.status == 200 and answer.fields.get("service") in ("waa_rl_scorer", "evaluate_server")
    return "scorer" if known or answer.status == 401 else None


async def _probe(server: Server, seconds: float) -> Answer | Fault:
    try:
        return await retried(lambda: server.call("GET", "/probe", seconds))
    except Fault as fault:
        return fault


async def identify(guest: Server, scorer: Server, seconds: float) -> dict[str, Any]:
    """Return the scorer's probe body. Raise UserError for a wrong address and Fault for a server that is down."""
    of_guest, of_scorer = await asyncio.gather(_probe(guest, seconds), _probe(scorer, seconds))
    roles = _role(of_guest), _role(of_scorer)
    if roles == ("scorer", "guest"):
        raise UserError(
            f"server_url and evaluate_url are swapped: {guest.url} is the scorer and {scorer.url} is the guest "
            f"server. Write env.server_url={scorer.url} env.evaluate_url={guest.url}"
        )
    if roles[0] == "scorer":
        raise UserError(f"server_url={guest.url} is a scorer. Point it at the guest server (port 5000 in Windows).")
    if roles[1] == "guest":
        raise UserError(
            f"evaluate_url={scorer.url} is a guest server, which cannot score. "
            f"Point it at the scorer (port 5050 in the container; {_BY_HAND})."
        )
    for answer in (of_guest, of_scorer):
        if isinstance(answer, Fault) and answer.cause == "tunnel":
            raise answer
    if isinstance(of_guest, Fault):
        raise Fault(of_guest.cause, f"{of_guest.message}. {_NO_GUEST}")
    if isinstance(of_scorer, Fault):
        advice = _NO_SCORER if of_scorer.cause == "unreachable" else _SILENT_SCORER
        raise Fault(of_scorer.cause, f"{of_scorer.message}. {advice}")
    for name, server, answer in (("guest server", guest, of_guest), ("scorer", scorer, of_scorer)):
        if _role(answer) is None:
            raise Fault("protocol", f"{server.url} does not answer /probe as a {name} does ({answer}). Check the URL.")
    if of_scorer.status == 401:
        advice = f"Set {TOKEN_VARIABLE} to the value it started with."
        raise UserError(f"The scorer at {scorer.url} wants its token. {advice}")
    return of_scorer.fields
