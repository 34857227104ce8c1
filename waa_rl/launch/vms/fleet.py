"""Brings the recorded VMs up and down, and asks how they are."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import count, islice

from waa_rl.config.schema import VmsConfig
from waa_rl.console import duration, say
from waa_rl.envs.pool.lease import Lease
from waa_rl.envs.pool.ledger import Ledger
from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.desktop import WaaDesktop
from waa_rl.envs.waa.snapshot import state_in
from waa_rl.envs.waa.started import Started, StartedVm, owner, record_path
from waa_rl.episode import Fault
from waa_rl.errors import UserError
from waa_rl.launch.vms import containers
from waa_rl.launch.vms.checks import check_host, prepared_disk
from waa_rl.launch.vms.host import Host

READY = "ready"

_NO_SNAPSHOT = "no snapshot"
_GUEST_IS_DOWN = "its guest server does not answer; vms.action=reset revives it"
_FIRST_PORT, _PORT_STEP = 15000, 10
_POLL_SECONDS, _PROBE_SECONDS = 2, 5


class Fleet:
    def __init__(self, settings: VmsConfig) -> None:
        self._settings, self._record = settings, Started.read()
        self._record.ssh_options = settings.ssh_options or self._record.ssh_options
        self._named_host = Host(settings.ssh, settings.engine, self._record.ssh_options)

    @property
    def vms(self) -> list[StartedVm]:
        """Those on the host that `vms.ssh` names, or all."""
        return [vm for vm in self._record.vms if self._settings.ssh in (None, vm.ssh)]

    def _host_of(self, vm: StartedVm) -> Host:
        return Host(vm.ssh, vm.engine, self._record.ssh_options)

    def title(self, vm: StartedVm) -> str:
        return f"{vm.name} on {self._host_of(vm)}"

    @asynccontextmanager
    async def _desktop(self, vm: StartedVm) -> AsyncIterator[WaaDesktop]:
        desktop = WaaDesktop(vm.vm, WaaEnv(ssh_options=self._record.ssh_options))
        try:
            yield desktop
        finally:
            await desktop.close()

    def _forget(self, vms: list[StartedVm]) -> None:
        self._record.vms = [vm for vm in self._record.vms if vm not in vms]
        self._record.write()

    async def up(self) -> None:
        """Add VMs to the host until it has `vms.count`, and wait for all of them. An interrupted call can be redone."""
        here = [vm for vm in self._record.vms if vm.ssh == self._settings.ssh]
        host = self._host_of(here[0]) if here else self._named_host
        existing = containers.ours(host)
        if unknown := set(existing) - {vm.name for vm in self._record.vms}:
            raise UserError(f"{min(unknown)} on {host} is not in {record_path()}. End it with vms.action=down.")
        self._forget([vm for vm in here if vm.name not in existing])
        kept = [vm for vm in here if vm.name in existing]
        unready = dict.fromkeys(kept, False)  # Each maps to whether it is new.
        try:
            for vm in self._new_vms(host, self._settings.count - len(kept)):
                unready[vm] = True
            for vm in unready:
                if not containers.state_of(host, vm.name).is_running:
                    containers.start(host, vm.name, self._record.token)
            await self._await_ready(host, unready)
        except UserError:  # A container that has never worked would otherwise restart for ever.
            for vm in [vm for vm, is_new in unready.items() if is_new]:
                containers.remove(host, vm.name)
                self._forget([vm])
            raise

    def _new_vms(self, host: Host, number: int) -> Iterator[StartedVm]:
        if number <= 0:
            return
        disk = prepared_disk(host, self._settings.storage)
        check_host(host, self._settings, number)
        taken = host.listening_ports() | {vm.port for vm in self._record.vms}
        free = (port for port in count(_FIRST_PORT, _PORT_STEP) if taken.isdisjoint(range(port, port + _PORT_STEP)))
        for port in islice(free, number):
            vm = StartedVm(f"waa_rl-{owner()}-{port}", host.target, host.engine, port)
            self._record.vms.append(vm)
            self._record.write()  # It comes first, so that a kill leaves no container that the record lacks.
            try:
                containers.create(host, vm, self._settings, disk)
            except UserError:
                self._forget([vm])
                raise
            Ledger(self._lease_keys(vm)).save()  # What is known of an earlier VM on these ports does not hold.
            yield vm

    async def _await_ready(self, host: Host, unready: dict[StartedVm, bool]) -> None:
        """Each VM leaves `unready` once its snapshot is taken."""
        say(f"Waiting for {len(unready)} VM(s) to boot, come to rest and be saved. That takes some minutes.")
        restarts = {vm: 0 if is_new else containers.state_of(host, vm.name).restarts for vm, is_new in unready.items()}
        started = time.monotonic()
        while unready:
            await asyncio.sleep(_POLL_SECONDS)
            for vm in list(unready):
                condition, waited = await self._condition(vm), time.monotonic() - started
                if condition == READY:
                    say(f"{self.title(vm)} is ready after {duration(waited)}.")
                    del unready[vm]
                    continue
                if containers.state_of(host, vm.name) != (True, restarts[vm]):
                    problem = "has ended. If WAA's own container is using the disk, stop that first"
                elif condition.startswith(_NO_SNAPSHOT):
                    problem = f"has {condition}"
                elif condition == _GUEST_IS_DOWN and not unready[vm]:
                    await self.reset(vm)
                    continue
                elif waited > self._settings.boot_seconds:
                    problem = f"is not ready after vms.boot_seconds ({duration(waited)}): {condition}"
                else:
                    continue
                output = containers.last_output(host, vm.name)
                raise UserError(f"{self.title(vm)} {problem}. Its last output:\n{output}")

    async def _condition(self, vm: StartedVm) -> str:
        async with self._desktop(vm) as desktop:
            try:
                answer = await desktop.scorer.call("GET", "/probe", _PROBE_SECONDS)
            except Fault:
                return "its scorer does not answer"
            snapshot = state_in(answer.fields)
            if snapshot.get("state") == "preparing":
                return "booting"
            if snapshot.get("state") != "ready":
                return f"{_NO_SNAPSHOT} ({snapshot.get('problem') or answer})"
            try:
                await desktop.guest.server.call("GET", "/probe", _PROBE_SECONDS)
            except Fault:
                return _GUEST_IS_DOWN
            return READY

    async def conditions(self) -> dict[StartedVm, str]:
        found = {}
        for vm in self.vms:
            host = self._host_of(vm)
            if vm.name in containers.ours(host) and containers.state_of(host, vm.name).is_running:
                found[vm] = await self._condition(vm)
            else:
                found[vm] = "not running; vms.action=up starts it"
        return found

    def _lease_keys(self, vm: StartedVm) -> tuple[str, ...]:
        return WaaDesktop(vm.vm, WaaEnv()).lease_keys

    async def reset(self, vm: StartedVm) -> None:
        """An episode that a run on this machine is playing is finished first."""
        lease = Lease(self._lease_keys(vm))
        try:
            while not lease.try_acquire():
                await asyncio.sleep(0.05)
            async with self._desktop(vm) as desktop:
                say(f"{self.title(vm)} was restored in {await desktop.snapshot.restore():.1f} s.")
        except Fault as fault:
            raise UserError(f"{self.title(vm)} was not restored ({fault.message}). Try vms.action=up.") from None
        finally:
            lease.stop_waiting()
            lease.release()

    def down(self) -> int:
        """Remove our containers with all that they have written, and return how many there were."""
        hosts = {(vm.ssh, vm.engine): self._host_of(vm) for vm in self.vms}
        removed = 0
        for host in list(hosts.values()) or [self._named_host]:
            for name in containers.ours(host):
                containers.remove(host, name)
                removed += 1
            self._forget([vm for vm in self.vms if vm.ssh == host.target])
        return removed
