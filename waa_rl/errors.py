"""The error that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Names a cause and its fix. The command line prints it without a traceback."""

    exit_code = 1


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `word`, with a leading space; empty if none is near."""
    by_folded = {name.casefold(): name for name in known}
    folded = word.casefold()
    near = [name for name in by_folded if folded and name.startswith(folded)]
    near = get_close_matches(folded, near, n=1, cutoff=0) or get_close_matches(folded, by_folded, n=1)
    return f" Did you mean {by_folded[near[0]]}?" if near else ""
