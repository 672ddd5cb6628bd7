"""The simulation with repair turned on, among executors that are slow, fail, or do nothing."""

from collections import Counter

from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.config import Capabilities, NodeCount, RepairMode, Repairs, Rescheduling
from clusterd.core.model.faults import Device, Fault, FaultType, Level, Report
from clusterd.core.model.nodes import NodeFacts, NodePhase
from clusterd.core.model.repairs import LADDER, Executor, Step
from clusterd.core.nodes.repair.ladder import BUDGETS
from tests.support.simulation import Simulation
from tests.support.simulation_client import PER_POD
from tests.support.simulation_platform import DEVICES, Machine

# These stay until a step of at least the one drawn for them is taken.
LASTING = (("48", Level.RESTART), ("79", Level.SEPARATE), ("pending", Level.PRE_SEPARATE))
FIRST_STEPS = {"79": Step.REBOOT, "pending": Step.RESET}


class RepairedMachine(Machine):
    def __init__(self, sim, name):
        super().__init__(sim, name, has_agent=True)
        self.boot, self.devices, self.cures = f"boot-{sim.serial()}", DEVICES, {}
        self.steps = frozenset(s for s in Step if s is Step.CHECK or sim.rng.random() < 0.9)
        self.answers = {}  # its agent's, by order; None while one runs
        self.is_verified, self.taken = True, Counter()

    def observations(self):
        yield events.NodeSeen(self.name, NodeFacts(self.alive, boot=self.boot))
        if self.alive:
            devices = tuple(Device(one, bus=f"0000:1{one}:00") for one in self.devices)
            report = Report(tuple(self.faults.values()), devices, boot=self.boot, steps=self.steps)
            yield events.AgentReported(self.name, report)

    def pods(self):
        pods = ((job, pod) for job in self.sim.jobs.values() for pod in job.pods.values())
        return [(job, pod) for job, pod in pods if pod.node == self.name and pod.is_live]

    def cure(self, step):
        for key, needed in list(self.cures.items()):
            if needed and LADDER.index(step) >= LADDER.index(needed):
                self.faults.pop(key, None)
                del self.cures[key]


class RepairSimulation(Simulation):
    def __init__(self, seed):
        self._carried_out, self._orders, self._released = set(), set(), set()
        super().__init__(seed)
        self._agents = True

    def _configure(self):
        rng, executors = self.rng, {}
        if rng.random() < 0.7:
            executors[Step.POWER_CYCLE] = Executor.REDFISH
        if rng.random() < 0.4:
            executors[Step.REBOOT] = rng.choice((Executor.COMMAND, Executor.REBOOT_NODE))
        repairs = Repairs(RepairMode.ON, NodeCount(rng.choice((1, 1, 2))), FIRST_STEPS, executors)
        fields = {"rescheduling": Rescheduling.ON, "platform": Capabilities(), "repairs": repairs}
        return replace(super()._configure(), **fields)

    def _add_machine(self):
        name = f"node-{len(self.machines)}"
        self.machines[name] = RepairedMachine(self, name)
        self.machines[name].change()

    # The storm

    def _break_hardware(self, job, pod):
        rng = self.rng
        if rng.random() < 0.2:
            super()._break_hardware(job, pod)
            return
        machine = self.machines[pod.node if rng.random() < 0.6 else rng.choice([*self.machines])]
        (code, level), device = rng.choice(LASTING), rng.choice(DEVICES)
        fault = Fault(code, level, unit=device, since=self.now + machine.skew)
        machine.faults[fault.key] = fault
        machine.cures[fault.key] = rng.choice((*LADDER, Step.RESET, Step.REBOOT, None))
        for holder, held in machine.pods():
            holder.hurt.add(held.uid)
            if holder.client and not level.waits_for_idle and holder.pods.get(held.rank) == held:
                holder.client.lose([held.rank * PER_POD + int(device)], FaultType.OTHER)
        machine.change()

    def _operate(self, job, pod):
        if self.rng.random() < 0.6:
            super()._operate(job, pod)
            return
        step, evicts = self.rng.choice((None, Step.CHECK, *LADDER)), self.rng.random() < 0.7
        self.send(events.RepairNode("operator", "at random", pod.node, step, evicts))

    def _tidy_up(self):
        """A person mends what no repair has, and calls off repairs that wait for a job to end."""
        super()._tidy_up()
        self.send(events.Resume("operator", "calm"))
        for name, machine in self.machines.items():
            record = self.core.world.nodes[name].record if self.core else None
            if record is None or (record.repair and record.lifecycle.deadline):
                continue
            if (
                machine.cures
                or machine.devices != DEVICES
                or record.repair
                or record.repair_request
            ):
                machine.faults, machine.cures, machine.devices = {}, {}, DEVICES
                machine.change()
                self.send(events.Release("operator", "calm", name))

    def _unsettled(self):
        if left := super()._unsettled():
            return left
        return f"a repair never ends: {self.core.world.repairing}" * bool(self.core.world.repairing)

    def send(self, *batch):
        for event in batch:
            if isinstance(event, events.Release):
                self._released.add(event.node)
        return super().send(*batch)

    # The executors

    def _release(self, effect):
        if isinstance(effect, effects.RepairOrdered):
            self.note("out", effect)
            self._check_order(self.machines[effect.node], effect.order)
            self.after(self.rng.uniform(0.001, 0.1), self._deliver, effect, self.core)
        elif isinstance(effect, effects.NodeChanged) and self._held is None:
            self._check_view(self.machines[effect.node.name], effect.node)
        super()._release(effect)

    def _answer(self, machine, order, error=""):
        if order.executor is Executor.AGENT:
            machine.answers[order.id] = error
            if not machine.alive:
                return
            machine.change()
        self.send(events.RepairAnswered(machine.name, order.id, error))

    def _deliver(self, effect, core):
        machine, order, rng = self.machines[effect.node], effect.order, self.rng
        if core is not self.core:
            return
        if order.executor is Executor.AGENT:
            if not machine.alive or order.boot != machine.boot:
                return
            if order.id in machine.answers:
                if machine.answers[order.id] is not None:
                    self._answer(machine, order, machine.answers[order.id])
                return
            machine.answers[order.id] = None
        if order.step is Step.DRAIN:
            self.after(rng.choice((0, 0, 0, 5, 60, 4000)), self._drained, machine, order, core)
        elif order.step is Step.CHECK:
            self.after(rng.choice((0, 1, 120)), self._check, machine, order, machine.boot)
        elif not (
            order.executor is Executor.REBOOT_NODE and (machine, order.id) in self._carried_out
        ):
            self._carry_out(machine, order)

    def _drained(self, machine, order, core):
        if core is self.core:
            self._answer(machine, order)

    def _check(self, machine, order, boot):
        if machine.alive and boot == machine.boot:
            passes = self.rng.random() < 0.9
            accepted = {f.fault.key for f in machine.view.findings if f.suppression == "pardon"}
            left = (fault for key, fault in machine.faults.items() if key not in accepted)
            is_well = not any(fault.level.withholds for fault in left)
            machine.is_verified = passes and is_well and machine.devices == DEVICES
            self._answer(machine, order, "" if passes else "a test has failed")

    def _carry_out(self, machine, order):
        rng, key = self.rng, (machine, order.id)
        assert key not in self._carried_out, "an order is carried out twice"
        running = [pod for _, pod in machine.pods() if machine.alive or not pod.terminating]
        assert not running, f"a {order.step} hits a running job"
        self._carried_out.add(key)
        self.seen[order.step] += 1
        machine.is_verified, luck = False, rng.random()
        self._released.discard(machine.name)
        if rng.random() < 0.1:
            self._crash()  # before it hears of the answer
        if luck < 0.12:
            self.after(0.1, self._answer, machine, order, "it was refused")
        elif order.step is Step.RESET:
            machine.cure(Step.RESET)
            self.after(rng.choice((0, 10, 10, 400)), self._answer, machine, order)
        else:
            self._answer(machine, order)
            if luck > 0.2:  # else it is accepted, and nothing happens
                machine.alive = False
                self.after(rng.choice((0, 40)), machine.change)
                self.after(rng.choice((45, 300, 300, 1600)), self._come_up, machine, order.step)

    def _come_up(self, machine, step):
        machine.boot, machine.alive = f"boot-{self.serial()}", True
        machine.cure(step)
        machine.devices = DEVICES[:-1] if self.rng.random() < 0.1 else DEVICES
        for job, pod in machine.pods():
            job.fail(pod.rank, pod.uid)
        machine.change()

    # The invariants

    def _check_deletion(self, write):
        """An ordered repair may get its turn long after, and moves whichever job is there then."""
        for node in self.core.world.nodes.values():
            repair = node.record.repair
            if repair and repair.request and repair.request.evicts:
                self.jobs[write.job.id].hurt.update(node.pods)
        super()._check_deletion(write)

    def _check_order(self, machine, order):
        record = self.core.world.nodes[machine.name].record
        if (machine, order.id) in self._orders or record.repair is None:
            return
        self._orders.add((machine, order.id))
        if order.step in LADDER:
            assert not self.core.world.cluster.operator_pause, "a repair step begins in a pause"
            machine.taken[order.step] += record.repair.request is None
            assert machine.taken[order.step] <= BUDGETS[order.step][0], "over a node's budget"

    def _check_view(self, machine, view):
        before, phase = machine.view and machine.view.lifecycle.phase, view.lifecycle.phase
        if phase is not before:
            self.seen[f"node {phase}"] += 1
        if view.repair:
            assert view.closed, "a node takes pods during its repair"
        elif phase is NodePhase.IN_SERVICE and not machine.is_verified:
            assert machine.name in self._released, "a node returns unverified"
            machine.is_verified = True

    def _check_cap(self):
        views = [machine.view for machine in self.machines.values() if machine.view]
        out = [v for v in views if not (v.lifecycle.in_service or v.lifecycle.planned)]
        # A planned repair that fails leaves its node out, whatever the cap.
        out = [v for v in out if not any(one.request for one in (*v.repairs, v.repair) if one)]
        assert len(out) <= self.config.limits.cap.of(len(self.machines)), "over the cap"
        repairs = [v.repair for v in views if v.repair and v.repair.step is not Step.CHECK]
        most = self.config.repairs.at_once.of(len(self.machines))
        by_kind = Counter(repair.slot for repair in repairs)
        assert max(by_kind.values(), default=0) <= most, "over the cap on repairs"
