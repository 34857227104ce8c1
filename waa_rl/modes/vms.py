"""`mode=vms`: start, inspect, reset and remove Windows VMs."""

import asyncio

from waa_rl import ssh
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.console import say
from waa_rl.errors import UserError
from waa_rl.launch.vms.fleet import READY, Fleet
from waa_rl.preflight.mode import Job, Mode


class Vms(Mode):
    reads = ("vms",)

    def check(self, config: Config) -> None:
        ssh.check_options("vms.ssh_options", config.vms.ssh_options)
        if config.vms.ssh is not None:
            ssh.split_target("vms.ssh", config.vms.ssh)

    def start(self, job: Job) -> None:
        settings = job.config.vms
        fleet = Fleet(settings)
        if job.config.dry_run:
            if settings.action == "up":
                each = f"{settings.image}, each with {settings.memory_gib:g} GiB and {settings.cores} core(s)"
                say(f"{settings.ssh or 'This machine'} would run {settings.count} VM(s) of {each}.")
            say(f"Dry run: {len(fleet.vms)} VM(s) are recorded, and nothing was contacted.")
        elif settings.action == "down":
            say(f"Removed {fleet.down()} VM(s).")
        elif settings.action == "up":
            asyncio.run(_up(fleet))
        elif not fleet.vms:
            say("No VM has been started. vms.action=up starts some.")
        else:
            asyncio.run(_reset(fleet) if settings.action == "reset" else _status(fleet))


async def _up(fleet: Fleet) -> None:
    await fleet.up()
    say("Runs with env=waa now use them, with no address. Next: env=waa mode=validate")


async def _reset(fleet: Fleet) -> None:
    await gather_or_cancel(map(fleet.reset, fleet.vms))


async def _status(fleet: Fleet) -> None:
    conditions = await fleet.conditions()
    for vm, condition in conditions.items():
        say(f"{fleet.title(vm)}: {condition}. Its viewer is at http://127.0.0.1:{vm.port + 2} there.")
    if unready := sum(condition != READY for condition in conditions.values()):
        raise UserError(f"{unready} of {len(conditions)} VM(s) are not ready.")


MODE = Vms()
