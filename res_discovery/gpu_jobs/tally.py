"""A tally adds up the readings of one job's GPUs on this host."""

from ..model.gpus import Reading
from ..system.hints import Any, Dict, List, NamedTuple, Optional, Tuple

# The time of a reading, with the card's energy counter and its power.
_Meter = Tuple[float, Optional[float], Optional[float]]
_JOULES_A_WATT_HOUR = 3600


class Tally(NamedTuple):
    boot: Optional[str]
    run: int  # PBS's `run_version`.
    gpus: List[str]
    # When the hook started that last began, suspended or resumed the job, in clock ticks.
    changed: int
    is_paused: bool = False
    # Whether the job has GPUs on other hosts, and this is its first.
    adds_up_others: bool = False
    is_on_a_later_host: bool = False
    # For each GPU: the sum and the number of its samples of use, and its peak of memory.
    busy: Dict[str, Tuple[int, int]] = {}
    peaks: Dict[str, float] = {}
    meters: Dict[str, _Meter] = {}
    joules: Optional[float] = None
    faults: List[str] = []

    def metered(self, readings: Dict[str, Reading], now: float) -> "Tally":
        """Adds the energy since each GPU's last reading, and its faults."""
        joules, meters, faults = self.joules, dict(self.meters), list(self.faults)
        for gpu in (gpu for gpu in self.gpus if gpu in readings):
            reading = readings[gpu]
            faults += [fault for fault in reading.faults if fault not in faults]
            if reading.shares_meter is not None and reading.shares_meter not in self.gpus:
                continue
            if (reading.joules, reading.watts) != (None, None):
                meters[gpu] = (now, reading.joules, reading.watts)
                used = _energy(self.meters[gpu], meters[gpu]) if gpu in self.meters else None
                joules = joules if used is None else (joules or 0) + used
        return self._replace(joules=joules, meters=meters, faults=faults)

    def sampled(self, readings: Dict[str, Reading]) -> "Tally":
        """Only a period samples: as a job starts or ends, its GPUs are not at its work."""
        busy, peaks = dict(self.busy), dict(self.peaks)
        for gpu in (gpu for gpu in self.gpus if gpu in readings):
            percent, memory = readings[gpu].busy_percent, readings[gpu].memory_percent
            if percent is not None:
                total, samples = busy.get(gpu, (0, 0))
                busy[gpu] = (total + percent, samples + 1)
            if memory is not None:
                peaks[gpu] = max(memory, peaks.get(gpu, 0))
        return self._replace(busy=busy, peaks=peaks)

    def paused(self) -> "Tally":
        return self._replace(is_paused=True, meters={})

    def figures(self, host: str) -> Dict[str, Any]:
        """Gives the values for `resources_used`. What was not measured is left out."""
        ids = [uuid for gpu in self.gpus for uuid in gpu.split(",")]
        numbers = self._numbers()
        found = dict(numbers)
        if self.adds_up_others:  # PBS takes the other hosts' values only for names that this has.
            found.update(gpu_ids={}, gpu_faults={}, gpu_use={})
        if ids:
            found["gpu_ids"] = {host: ids}
        if self.faults:
            found["gpu_faults"] = {host: self.faults}
        if numbers and (self.adds_up_others or self.is_on_a_later_host):
            found["gpu_use"] = {host: numbers}
        return found

    def _numbers(self) -> Dict[str, Any]:
        found: Dict[str, Any] = {}
        if self.busy:
            found["gpupercent"] = round(sum(total / count for total, count in self.busy.values()))
        if self.peaks:
            found["gpumemmaxpercent"] = round(sum(self.peaks.values()))
        if self.joules is not None:
            found["gpupowerusage"] = round(self.joules / _JOULES_A_WATT_HOUR, 4)
        return found


def _energy(earlier: _Meter, later: _Meter) -> Optional[float]:
    """Goes by the counter, unless there is none or it has started again; then by the power."""
    (start, first_count, first_watts), (end, last_count, last_watts) = earlier, later
    if first_count is not None and last_count is not None and last_count >= first_count:
        return last_count - first_count
    if first_watts is None or last_watts is None:
        return None
    return (first_watts + last_watts) / 2 * (end - start)
