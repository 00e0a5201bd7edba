"""How benchmarks/run.py judges, stores and shows figures. No test times anything."""

import json
import sys
from dataclasses import asdict

import pytest
import run
from figures import BEGIN, END, Figure, page, section_table

pytestmark = pytest.mark.once


def test_a_cost_and_a_rate_are_judged_the_right_way_round_and_a_near_miss_is_a_miss():
    step = Figure("step", 10, "ms", stock=139.9, tuned=30, tuned_by="GL", floor=2, times_stock=14, times_tuned=3)
    rate = Figure("eval", 20, "episodes a second", stock=0.25, floor=80, times_stock=40, at_least=21)
    assert section_table([step, rate]).splitlines()[2:] == [
        "| step | 10 ms | 140 (13x) | 30 (3.0x, GL) | 5.0x | 14x stock: **missed**; 3x tuned: met |",
        "| eval | 20 episodes a second | 0.25 (80x) |  | 4.0x | 40x stock: met; at least 21: **missed** |",
    ]


def test_a_run_resumes_after_a_failed_section_and_starts_over_on_new_code(tmp_path, monkeypatch):
    measured, failing = [], {"data"}

    def measure(name, quick):
        measured.append(name)
        return None if name in failing else [asdict(Figure(name, 1, "s", at_most=2))]

    def main(*words):
        measured.clear()
        monkeypatch.setattr(sys, "argv", ["run.py", *words])
        run.main()
        return measured

    (tmp_path / "page.md").write_text(f"before\n{BEGIN}old\n{END}after\n")
    for name, value in {"measure": measure, "described": str, "fingerprint": lambda: "old"}.items():
        monkeypatch.setattr(run, name, value)
    monkeypatch.setattr(run, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(run, "RESULTS", tmp_path / "results.json")
    assert main("lift", "--quick") == ["lift"]
    assert not run.RESULTS.exists()
    with pytest.raises(SystemExit, match="data"):
        main()
    failing.clear()
    assert main() == ["data"]
    assert main("lift") == ["lift"]
    text = run.PAGE.read_text()
    assert text.startswith(f"before\n{BEGIN}\n9 of 9 targets are met")
    assert text.endswith(f"run.py from-nothing`.\n\n{END}after\n")
    monkeypatch.setattr(run, "fingerprint", lambda: "new")
    assert main() == list(run.SECTIONS)[:-1]


def test_the_manual_shows_the_stored_figures():
    stored, text = json.loads(run.RESULTS.read_text()) if run.RESULTS.exists() else {}, run.PAGE.read_text()
    assert page(text, stored, run.SECTIONS) == text
