"""Work that a cancellation must not cut short."""

import asyncio

import pytest

from waa_rl.concurrency import uninterrupted


def test_it_ends_however_often_its_caller_is_cancelled():
    async def scenario():
        may_end, ended = asyncio.Event(), []

        async def work():
            ended.append(await may_end.wait())

        caller = asyncio.create_task(uninterrupted(work()))
        for _ in range(3):
            await asyncio.sleep(0)
            caller.cancel()
        await asyncio.sleep(0)
        may_end.set()
        with pytest.raises(asyncio.CancelledError):
            await caller
        return ended

    assert asyncio.run(scenario()) == [True]
