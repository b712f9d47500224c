"""Tell a series from repeats, and which of its volumes are repeats of each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import agent_difference, contrast_difference, rounded
from nexdenoise.io.base.parts import Part
from nexdenoise.io.base.series_kinds import TIMINGS, WEIGHTINGS, SeriesKind, first_kind
from nexdenoise.options import Options

_AGENT = "contrast agent"


class _Volume(NamedTuple):
    part: Part
    settings: Mapping[str, Any]


def find_contrasts(
    parts: Sequence[Part], options: Options, has_siblings: bool
) -> tuple[SeriesKind | None, tuple[int, ...]]:
    """The kind of series and `Scan.contrasts`; None and an empty tuple if the volumes are repeats.

    `has_siblings` if the parts are one of several echoes or the like. --series then refers to those, and the repeats of
    each are still combined.
    """
    volumes = [_Volume(part, {**part.contrast, **own}) for part in parts for own in part.listed or [{}] * part.count]
    if len(volumes) == 1:
        return None, ()
    differences = _differences(volumes)
    known = first_kind((WEIGHTINGS | TIMINGS).get(name) for name in differences)
    marked = first_kind([*(part.series for part in parts), *map(WEIGHTINGS.get, differences)])
    own, by_settings = tuple(range(len(volumes))), _by_settings(volumes, differences)
    if options.each:
        return (kind, own) if (kind := marked or known) else (None, ())
    if options.as_repeats:
        # A series that was acquired several times. Siemens names its diffusion sequence after the weighting.
        expected = {*WEIGHTINGS, *TIMINGS, *["sequence"] * (known is SeriesKind.DIFFUSION)}
        _refuse(
            differences,
            expected if min(Counter(by_settings).values()) > 1 else set(),
            "Give --series instead of --as-repeats, and a folder as --output if they are several series.",
        )
        return (known, by_settings) if differences else (None, ())
    if options.series and not (has_siblings and len(parts) == len(volumes)):
        is_repeated = known and not marked and _AGENT not in differences
        return marked or known or SeriesKind.OTHER, by_settings if is_repeated else own
    remedy = "Give --series to denoise them together, or --each to denoise every volume on its own."
    if not marked:
        _refuse(differences, set(TIMINGS), remedy)
        return (known, by_settings) if differences else (None, ())
    if len(parts) > 1 and (whole := next((part for part in parts if part.count > 1), None)):
        raise Refusal(
            f"{whole.sources[0]}: a series in itself ({marked}), not a repeat of the other inputs. "
            "Give their folder to get a result for each, or --series to join them end to end."
        )
    return marked, own


def _differences(volumes: Sequence[_Volume]) -> dict[str, str]:
    """For each setting in which the volumes differ, the start of a refusal that names two of them."""
    differences: dict[str, str] = {}
    stating: dict[str, _Volume] = {}
    for volume in volumes:
        for name, value in (*volume.settings.items(), (_AGENT, None)):
            first = stating.setdefault(name, volume)
            if name in differences:
                continue
            if name == _AGENT:
                words = agent_difference(first.part.agent, volume.part.agent)
            else:
                words = contrast_difference({name: first.settings[name]}, {name: value})
            if words:
                others = (
                    "its volumes are not repeats"
                    if first.part is volume.part
                    else f"not a repeat of {first.part.sources[0]}"
                )
                differences[name] = f"{volume.part.sources[0]}: {others}, as they differ in {words}."
    return differences


def _by_settings(volumes: Sequence[_Volume], names: Mapping[str, str]) -> tuple[int, ...]:
    numbers: dict[tuple[Any, ...], int] = {}
    keys = (tuple(rounded(volume.settings.get(name)) for name in names) for volume in volumes)
    return tuple(numbers.setdefault(key, len(numbers)) for key in keys)


def _refuse(differences: Mapping[str, str], expected: set[str], remedy: str) -> None:
    for name, words in differences.items():
        if name not in expected:
            raise Refusal(f"{words} {remedy}")
