"""The units that phase is stored in, and the checks that stop a wrong unit from scrambling an image."""

import math
from dataclasses import dataclass

from nexdenoise.errors import Refusal


@dataclass(frozen=True)
class PhaseUnit:
    """A way of storing phase, and the range of values that it allows."""

    cycle: float  # the range of values that stands for one turn, 2π
    zero: float  # the value that stands for a phase of zero
    lowest: float
    highest: float

    def holds(self, low: float, high: float) -> bool:
        slack = 0.001 * self.cycle
        return self.lowest - slack <= low and high <= self.highest + slack

    def turns(self, low: float, high: float) -> float:
        return (high - low) / self.cycle


PHASE_UNITS = {
    "radians": PhaseUnit(math.tau, 0, -math.pi, math.tau),
    "milliradians": PhaseUnit(1000 * math.tau, 0, -1000 * math.pi, 1000 * math.tau),
    "degrees": PhaseUnit(360, 0, -180, 360),
    "signed-4096": PhaseUnit(8192, 0, -4096, 4096),
    "unsigned-4096": PhaseUnit(4096, 2048, 0, 4096),
}
_SPELLINGS = {"rad": "radians", "radian": "radians", "mrad": "milliradians", "deg": "degrees", "degree": "degrees"}
# Unwrapped phase may run over many turns, but not as many as scanner integers mistaken for radians do.
_MOST_TURNS = 100
# Radians mistaken for any of the other units span less than this.
_FEWEST_TURNS = 0.02
# The integer units overlap: 0 to 4095 is also 0.65 of a turn in milliradians, and ±3142 is 0.77 of one in ±4096.
_NEARLY_A_TURN = 0.9


def units_named(text: object) -> str | None:
    """The key of PHASE_UNITS that a header's word for a unit means, if any."""
    word = str(text).strip().lower()
    return word if word in PHASE_UNITS else _SPELLINGS.get(word)


def is_one_turn(low: float, high: float) -> bool:
    """Whether a scale that runs from low to high is one of phase, in radians or milliradians."""
    return any(abs(PHASE_UNITS[name].turns(low, high) - 1) < 0.01 for name in ("radians", "milliradians"))


def spanning_units(low: float, high: float) -> str | None:
    """The units in which values from low to high are exactly one turn, as wrapped phase with noise in it is."""
    fitting = (name for name, unit in PHASE_UNITS.items() if unit.holds(low, high))
    return next((name for name in fitting if abs(PHASE_UNITS[name].turns(low, high) - 1) < 0.005), None)


def choose_units(low: float, high: float, given: str | None, stated: str | None, usual: tuple[str, ...]) -> PhaseUnit:
    """The units of phase values that run from low to high.

    `given` comes from --phase-units, `stated` from the header, and `usual` from the vendor's conventions. A convention
    is used only if the values span nearly 2π in it, as the background noise of any real scan does.
    """
    span = f"the phase runs from {low:.5g} to {high:.5g}"
    stated_fits = stated is not None and _plausible(stated, low, high, unwrapped=False)
    if given and stated_fits and given != stated:
        raise Refusal(f"{span}, in {stated} as its header says, and not in {given}. Leave out --phase-units.")
    if given:
        if _plausible(given, low, high, unwrapped=True):
            return PHASE_UNITS[given]
        spanning = spanning_units(low, high)
        remedy = f"That is one turn in {spanning}: give those" if spanning else f"Choose from {', '.join(PHASE_UNITS)}"
        raise Refusal(f"{span}, which does not fit --phase-units {given}. {remedy}.")
    if stated and stated_fits:
        return PHASE_UNITS[stated]
    for name in (*usual, "radians"):
        unit = PHASE_UNITS[name]
        if unit.holds(low, high) and unit.turns(low, high) > (0.4 if name == "radians" else _NEARLY_A_TURN):
            return unit
    cause = f"which is not wrapped phase in {stated} as its header says" if stated else "and nothing gives its units"
    raise Refusal(f"{span}, {cause}. Give --phase-units ({', '.join(PHASE_UNITS)}), or --ignore-phase.")


def _plausible(name: str, low: float, high: float, unwrapped: bool) -> bool:
    unit = PHASE_UNITS[name]
    turns = unit.turns(low, high)
    if spanning_units(low, high) not in (None, name) or (name != "radians" and 0 < turns < _FEWEST_TURNS):
        return False
    return unit.holds(low, high) or (unwrapped and not unit.zero and turns < _MOST_TURNS)
