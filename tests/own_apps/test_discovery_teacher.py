"""What a discovery takes from its teacher."""

from types import SimpleNamespace

import pytest
from chat_server import ChatServer, says
from support import config_of
from test_linux import run_async

from waa_rl.agents.budget import TokenBudget, Tokens
from waa_rl.agents.chat_client import ChatClient
from waa_rl.agents.served import server_of
from waa_rl.authoring.discover.rewording import asks_the_same
from waa_rl.authoring.discover.teacher import Teacher

LABELS = "Edit", "Enable plug-in", "Tab width", "12", "Shout", "OK"
SWITCH, NUMBER = "In Pad, go to Edit and turn off Enable plug-in.", "In Pad, set Tab width to 12."
COMMAND = "In Pad, choose Shout and save."


@pytest.mark.parametrize(
    ("instruction", "other", "is_same"),
    [
        (SWITCH, 'Using Pad, open the Edit menu, then disable "Enable plug-in"', True),
        (SWITCH, "In Pad, go to Edit and turn on Enable plug-in.", False),
        (SWITCH, "In Pad, go to Edit and toggle Enable plug-in.", False),
        (SWITCH, "In Pad, go to Edit and don't turn off Enable plug-in.", False),
        (SWITCH, "In Pad, go to Edit. Is Enable plug-in off?", False),
        (SWITCH, "In Pad, turn off Enable plug-in.", False),
        (SWITCH, "In Pad, go to Edit and turn off plug-in.", False),
        (NUMBER, "In Pad, I would like you to change the Tab width setting to 12.", True),
        (NUMBER, "In Pad, set Tab width to 120.", False),
        (NUMBER, "In Pad, set Tab width to -12.", False),
        (NUMBER, "In Pad, change Tab width from 12.", False),
        (NUMBER, "In Pad, change Tab width by 12.", False),
        (NUMBER, "In Pad, set Tab width to 12 and delete the file.", False),
        (COMMAND, "In Pad, run Shout, then save.", True),
        (COMMAND, "In Pad, run Shout.", False),
        (COMMAND, "In Pad, save and run Shout.", False),
        (COMMAND, "", False),
    ],
)
def test_a_wording_is_kept_only_if_it_surely_asks_for_the_same(instruction, other, is_same):
    assert asks_the_same(instruction, other, LABELS) == is_same


@run_async
async def test_it_takes_whole_groups_of_known_settings_until_its_budget_is_spent():
    effects = [SimpleNamespace(label=label) for label in "abcde"]
    reply = "<think>4, 5</think>\nHere are 2 or 3:\n1. 2, 3\n- 5,1,5\n4\n1, 9\n1, 2, 3, 4, 5\n3, 4"
    usage = {"prompt_tokens": 60, "completion_tokens": 40}
    with ChatServer(lambda body: says(reply, finish="length", usage=usage)) as server:
        client = ChatClient(server_of(config_of(*server.settings).policy))
        teacher = Teacher(client, TokenBudget(100, Tokens(), lambda spent: None))
        groups = await teacher.groups("Pad", effects)
        assert [[effect.label for effect in group] for group in groups] == [["b", "c"], ["e", "a"]]
        assert await teacher.groups("Pad", effects) == [] and len(server.requests) == 1
        await client.aclose()
