"""What a stage is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from ..schedule import Slot
from ..state import RunState
from ..timing import Timings

# Seconds, from the steps of the whole run and from how it has gone so far.
Cost = Callable[[int, RunState], float]


class Stage(ABC):
    """`validate` and `estimate` get a state that is thrown away, and write nothing."""

    trains: ClassVar = False  # for the steps that the run's state gives its slot

    def __init__(self, slot: Slot, slots: list[Slot]) -> None:
        self.slot, self.slots, self.cfg = slot, slots, slot.cfg
        self.later = slots[slots.index(slot) + 1 :]
        self.key = slot.name, type(self).__name__

    @property
    def has_a_later_round(self) -> bool:
        """Until the last round has examined its labellers, some source images are held out."""
        return any(slot.is_a_round for slot in self.later)

    @abstractmethod
    def validate(self, state: RunState) -> None:
        """Raises InputError for what would otherwise fail after hours."""

    @abstractmethod
    def estimate(self, state: RunState, timings: Timings) -> Cost: ...

    @abstractmethod
    def run(self, state: RunState) -> None:
        """Does the work and saves it, or reads back what an earlier start saved."""
