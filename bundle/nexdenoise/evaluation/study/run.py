"""Check, train, score and write up each arm."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from nexdenoise.errors import Refusal
from nexdenoise.evaluation import bm4d
from nexdenoise.evaluation.cases import score, to_ras
from nexdenoise.evaluation.figures import PLANES
from nexdenoise.evaluation.study import markdown
from nexdenoise.evaluation.study.cases import load_cases
from nexdenoise.evaluation.study.costs import count_costs, time_costs
from nexdenoise.evaluation.study.figures import save_noise_map, save_slices
from nexdenoise.evaluation.study.methods import Method, all_methods
from nexdenoise.evaluation.study.plan import ARMS, OVERLAYS, PUBLISHED, Arm, check_repeats
from nexdenoise.evaluation.study.simulated import scans_of
from nexdenoise.evaluation.study.statistics import Row, paired_tests, summarise
from nexdenoise.evaluation.study.training import train_networks
from nexdenoise.evaluation.tables import write_csv
from nexdenoise.io import atomic_path, find_scans
from nexdenoise.networks.complex_image import ComplexImageNet
from nexdenoise.networks.weights import load_network
from nexdenoise.training.datasets import Item

_log = logging.getLogger(__name__)


def run_study(arms: Sequence[Arm], device: torch.device, also_test: Path | None = None) -> list[Path]:
    """Return the Markdown files. Arms that train on repeats also score the scans in `also_test`, separately."""
    scans = find_scans([also_test]).all_scans() if also_test else []
    others = [{"image": scan, "name": scan.name, "subject": scan.subject} for scan in scans]
    check_repeats(others)
    if others and not any(arm.on_repeats for arm in arms):
        raise Refusal("--also_test scores the networks that learnt from repeats. Add the arm real or simulated.")
    for arm in arms:
        arm.check(device, others)
        if arm.cache.parent.exists() and not arm.cache.exists():
            _log.warning("%s: other code made what is stored there, so this arm starts anew.", arm.cache.parent)
    # Test scans are read first, so that none is refused after hours of training.
    tests: dict[Arm, dict[str, list[Item]]] = {}
    for arm in arms:
        tests[arm] = {"results": load_cases(arm, scans_of(arm, "test"))}
        if others and arm.on_repeats:
            tests[arm]["also_tested"] = load_cases(arm, others)
    if not bm4d.is_installed():
        _log.warning(bm4d.MISSING)
    pages = []
    for arm in arms:
        if arm.weights is None:
            train_networks(arm, device)
        methods = all_methods(arm, device)
        for name, cases in tests[arm].items():
            folder, is_own = arm.folder / name, name == "results"
            sections = [_heading(arm, is_own), *_score(arm, methods, cases, folder), markdown.figures_section()]
            if is_own:
                sections.append(_costs(arm, device, folder))
            pages.append(folder / "README.md")
            with atomic_path(pages[-1]) as partial:
                partial.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    return pages


def _batch(arm: Arm) -> str:
    return "{batch_size} × {patch_size}³".format(**arm.schedule)


def _heading(arm: Arm, is_own: bool) -> str:
    title = ARMS[arm.name] if is_own else f"Real repeats from elsewhere, with the networks of the {arm.name} arm"
    width = f", and had {arm.width} filters a layer" if arm.width else ""
    training = (
        f"Each network took {arm.schedule['epochs'] * arm.schedule['steps_per_epoch']} steps of {_batch(arm)} with the "
        f"{arm.recipe} recipe{width}."
        if arm.weights is None
        else "The networks' weights were given, and not trained in this run."
    )
    paragraphs = [
        f"# {title}",
        f"{training} The shipped models had their own training. Test scans are cropped to {arm.crop_size}³.",
        "EnsembleNet is an approximation: its depth and width are our choice. It and RicianNet reach 17 and 60 voxels, "
        "so small patches suit them less than the others, which reach 14. For every network, σ from the repeats' "
        "difference limits the correction to 5 σ, and guides the phase estimate of the short recipe.",
        "Metrics are of magnitudes, with the reference's maximum as the peak. In 2D, slices of air do not count.",
    ]
    if arm.on_repeats:
        paragraphs.append(
            "The mean of all repeats contains the input, which flatters methods that keep its noise. Both references "
            "have noise of their own, with a Rician floor in air that counts against methods that remove it. "
            "Blind BM4D takes noise to be white, and underestimates it in zero-filled or filtered scans."
        )
    return "\n\n".join(paragraphs + [bm4d.MISSING] * (not bm4d.is_installed()))


def _score(arm: Arm, methods: list[Method], cases: list[Item], folder: Path) -> list[str]:
    """Write the figures and the CSV files, and return a section for each kind of reference."""
    scores: dict[str, list[Row]] = defaultdict(list)
    subjects = list(dict.fromkeys(case["subject"] for case in cases))
    for number, case in enumerate(cases, 1):
        _log.info("Scoring test scan %d, %s.", number, case["name"])
        labels = {"scan": number, "subject": subjects.index(case["subject"]) + 1}  # names can identify a patient
        results = {method.name: method.result(case, arm.cache / "denoised") for method in methods}
        for reference, truth in case["references"].items():
            for name, image in results.items():
                scores[reference].append({**labels, "method": name, **score(to_ras(image, case), to_ras(truth, case))})
        if number == 1:
            save_noise_map(case, "from all repeats" if arm.on_repeats else "true", folder / "noise_map.png")
            for normal, plane in enumerate(PLANES):
                save_slices(case, results, normal, folder / f"{plane}.png")
    summaries = {reference: summarise(rows) for reference, rows in scores.items()}
    tests = {reference: paired_tests(rows, PUBLISHED) for reference, rows in scores.items()}
    for name, table in {"scores": scores, "summary": summaries, "tests": tests}.items():
        write_csv(folder / f"{name}.csv", [{"reference": key, **row} for key, rows in table.items() for row in rows])
    return [markdown.scores_section(key, len(cases), summaries[key], tests[key]) for key in scores]


def _costs(arm: Arm, device: torch.device, folder: Path) -> str:
    rows = []
    for name in OVERLAYS:
        network = load_network(arm.weights_of(name), device)
        assert isinstance(network, ComplexImageNet)
        times = time_costs(network, arm.schedule["batch_size"], arm.schedule["patch_size"])
        rows.append({"network": name, **count_costs(network), **times})
    write_csv(folder / "costs.csv", rows)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return markdown.costs_section(rows, _batch(arm), hardware)
