"""The comparisons that count, early stopping, attribution and curves, and the outputs that show them."""

import csv
import json
import subprocess

import pytest

from canon_gym import evaluate
from canon_gym.cli.power import power
from canon_gym.errors import InputError
from canon_gym.evaluation import statistics
from canon_gym.evaluation.comparisons import named_pairs
from canon_gym.evaluation.paper import paper_tables
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.stopping import next_episodes
from canon_gym.evaluation.store import read_whole_run
from canon_gym.evaluation.words import variants_table
from canon_gym.evaluation.workers import Workers
from canon_gym.ood_variants import Recolor
from tests.evaluation.test_many_tasks import tasks_of
from tests.evaluation.test_report import AWKWARD, run_of
from tests.shared_workers import unshared_worker_pids
from tests.support import DEVELOPMENT_SEED, lines_of

pytestmark = pytest.mark.once

VARIANTS = ("ID", "OOD1", "OOD2", "OOD3")
SMALL = {"seed": DEVELOPMENT_SEED, "num_envs": 1, "videos": 0}


def alike(marks, **others):
    return dict.fromkeys(VARIANTS, marks) | others


def idle(step=0):
    return lambda observation: [[step * 1e-4] * 7] * 60


def test_eight_against_none_is_decided_and_a_scene_counts_once():
    run = run_of({"rgb": alike("0" * 8, ID="1" * 8), "l0": alike("1" * 8), "l1": alike("1" * 7 + "x")})
    primary = Results([run]).summary["primary"]
    assert [c["verdict"] for c in primary[:4]] == ["higher", primary[1]["verdict"], "inconclusive", "lower"]
    named = Results([run], compare="l0,rgb")
    assert named.sentences() == [
        "l0 succeeds more often under the shifts than rgb: 100.0% against 0.0%, +100.0 points (95% interval +32.7 to "
        "+100.0; 8 paired scenes; p = 0.005)."
    ]
    assert named.headline()[1] == named.sentences()[0]
    assert named.sentences()[0] in str(named) and named.sentences()[0] in named._repr_html_()
    (unclear,) = Results([run], compare=("l0", "l1")).sentences()
    assert "3 episodes had one" in unclear and "more episodes per cell would show a true gap of 12.5" in unclear


def test_a_comparison_is_read_whatever_the_names_hold():
    assert named_pairs(["a?s=[1,2],b", ("b", "a?s=[1,2]"), "b,ID"], ["a?s=[1,2]", "b"]) == [
        ["a?s=[1,2]", "b"],
        ["b", None],
    ]
    for wrong in ("a", "a,a", "a,c", [("a", "b", "a")]):
        with pytest.raises(InputError, match="Valid: a, b"):
            named_pairs(wrong, ["a", "b"])


def test_oracles_and_lost_episodes_are_marked_in_sentences_metrics_and_csv(tmp_path):
    results = Results([run_of({"a": alike("1111"), "b": alike("1000", OOD2="100e")}, oracle=True)])
    assert [text.startswith("Incomplete") for text in results.sentences()] == [True, False, True]
    assert all("(oracle)" in text for text in results.sentences())
    metrics = results.metrics()
    assert (metrics["T/a (oracle)/OOD mean/success"], metrics["T/b (oracle)/ID/success"]) == (1, 0.25)
    assert metrics["comparisons/b (oracle) against a (oracle)/OOD mean/difference (incomplete)"] == pytest.approx(
        -2 / 3
    )
    assert "T/b (oracle)/OOD mean/success" not in metrics
    results.write(tmp_path)
    means = [
        row
        for row in csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
        if row["variant"] == "OOD mean"
    ]
    assert [(row["rate"][:4], row["incomplete"]) for row in means] == [("1.0", "False"), ("0.33", "True")]
    assert (tmp_path / "plots" / "success-T.pdf").read_bytes().startswith(b"%PDF")


def test_the_papers_table_compiles_and_its_best_is_sound(tmp_path):
    each = {"a_%": alike("1100"), AWKWARD: alike("1110"), "lost": alike("111e"), "expert": alike("1111")}
    run = tasks_of({f"T{index}": each for index in range(60)})
    for about in run.setup["tasks"].values():
        about["policies"]["expert"]["oracle"] = True
    text = paper_tables(Results([run]).summary)
    assert text.count(r"\textbf{75.0}") == text.count(r"\textbf") == 5 + 2 * 61
    (tmp_path / "table.tex").write_text(text)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True, input=""
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout, done.stdout
    assert r"\newlabel{tab:success}" in (tmp_path / "paper.aux").read_text()


def test_methods_have_a_mean_over_tasks():
    run = tasks_of({"A": {"a": alike("1111"), "b": alike("1100")}, "B": {"a": alike("0000"), "b": alike("1000")}})
    cell = Results([run], {"m": ["a", "b"]}).summary["overall"]["methods"]["m"]["cells"]["OOD mean"]
    assert (cell["rate"], cell["episodes"]) == (7 / 16, 4)


def sequentially(outcomes, order=list):
    """The run that early stopping makes of these outcomes, if each batch of episodes ends in this order."""
    whole, run = run_of(outcomes), run_of(outcomes)
    run.records.clear()
    run.setup |= {"seed": 0, "episodes": 100, "stop_early": True, "compare": [["a", "b"], ["a", "c"]]}
    while left := next_episodes(run.setup, run.records):
        for episode in order(left):
            run.add(whole.records[episode])
    return run


def test_each_comparison_stops_by_itself_in_seed_order_and_never_on_lost_episodes():
    outcomes = {"a": {"OOD1": "1" * 100}, "b": {"OOD1": "0001" * 25}, "c": {"OOD1": "1" * 99 + "0"}}
    results = Results([sequentially(outcomes)])
    assert results.summary == Results([sequentially(outcomes, reversed)]).summary
    assert [(c["verdict"], c["stopped_at"]) for c in results.summary["primary"]] == [
        ("higher", 30),
        ("inconclusive", 100),
    ]
    cells = [row["cells"]["OOD1"] for row in results.summary["tasks"]["T"]["policies"].values()]
    assert [cell["episodes"] for cell in cells] == [100, 30, 100]
    assert cells[1]["interval"] == statistics.wilson(7, 30, 0.005)
    lost = Results([sequentially(outcomes | {"b": {"OOD1": "e" + "0" * 99}})]).summary["primary"][0]
    assert (lost["verdict"], lost["stopped_at"], lost["incomplete"]) == ("inconclusive", 100, True)
    assert "to_settle" not in lost
    with pytest.raises(InputError, match="Report it alone"):
        Results([sequentially(outcomes), run_of(outcomes)])
    with pytest.raises(InputError, match="fixed this run's comparisons"):
        Results([sequentially(outcomes)], compare="b,c")


def test_early_stopping_survives_a_resume_and_keeps_its_design(tmp_path, monkeypatch):
    monkeypatch.setattr("canon_gym.evaluation.media.Replays.render", lambda *_: None)
    monkeypatch.setattr(Results, "write", lambda *_: None)
    policies = {"expert": "expert", "idle": f"{__name__}:idle?view=rgb&image_size=16"}
    options = SMALL | {"compare": "expert,idle", "stop_early": True, "episodes": 30, "max_steps": 60, "out": tmp_path}
    first = evaluate("CanonLift-OOD1", policies, **options)
    (comparison,), lines = first.summary["primary"], lines_of(tmp_path)
    assert comparison["verdict"] == "higher" and len(lines) == 2 * comparison["stopped_at"] <= 30
    (tmp_path / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines[:-2]))
    with pytest.raises(InputError, match="again to finish"):
        read_whole_run(tmp_path)
    for change in ({"episodes": 60}, {"stop_early": False}):
        with pytest.raises(InputError, match="early stopping fixes it"):
            evaluate("CanonLift-OOD1", policies, **options | change)
    second = evaluate("CanonLift-OOD1", policies, **options)
    assert second.reused == len(lines) - 2
    assert second.summary == first.summary == Results([read_whole_run(tmp_path)]).summary


def test_an_attribution_finds_the_factor_that_costs():
    outcomes = {"ID": "1" * 20, "X": "0" * 20, "X only a": "1" * 20, "X only b": "0" * 19 + "e"}
    run = run_of({"p": outcomes})
    parts = {"a": {"only": "X only a", "without": "X only b"}, "b": {"only": "X only b", "without": "X only a"}}
    run.setup["tasks"]["T"]["parts"] = {"X": parts}
    results = Results([run])
    assert results.summary["tasks"]["T"]["policies"]["p"]["ood"]["mean"] == 0
    rows = [
        (row[2], *((text.split()[0], "incomplete" in text) for text in row[3:]))
        for row in results.tables("attribution")[0].rows
    ]
    assert rows == [("b", ("+100.0", True), ("+100.0", False)), ("a", ("+0.0", False), ("+0.0", True))]


def test_an_attribution_runs_each_factor_alone_and_left_out():
    three = [Recolor("table", "purple"), Recolor("robot", "orange"), Recolor("target", "white")]
    results = evaluate("CanonLift-ID", "expert", variants={"X": three}, attribute="X", episodes=1, max_steps=1, **SMALL)
    words = dict(variants_table(results.summary["tasks"]).rows)
    assert len(words) == len(results.episodes) == 8
    assert words["X only robot-colour"] == "The robot is orange (RGB 1, 0.65, 0)."
    assert "robot" not in words["X without robot-colour"] and words["X without robot-colour"].count("RGB") == 2


def test_a_factory_serves_a_curve_and_workers_are_kept_between_calls(own_workers, tmp_path):
    options = SMALL | {"episodes": 1, "max_steps": 1, "view": "rgb", "keep_workers": True}
    policy = {"mine": f"{__name__}:idle?step={{step}}"}
    results, kept = evaluate("CanonLift", policy, steps=[200, 30], **options), unshared_worker_pids()
    assert [row[:2] for row in results.tables("curves")[0].rows] == [["mine", "30"], ["mine", "200"]]
    assert [c["policy"] for c in results.summary["primary"]] == ["mine@200"]
    assert results.summary["tasks"]["CanonLift"]["policies"]["mine@30"]["setup"]["arguments"] == {"step": 30}
    results.write(tmp_path)
    assert (tmp_path / "plots" / "curves.pdf").exists()
    assert evaluate("CanonLift", policy, steps=[200, 30], **options).episodes == results.episodes
    assert unshared_worker_pids() == kept != set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("A_SETTING_OF_THE_SIMULATOR", "1")
        Workers(1, 1, 60).adopt([])
    assert not unshared_worker_pids()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stop_early": True}, "Give --compare A,B"),
        ({"compare": "expert,ID"}, "run both ID and a shifted variant"),
        ({"attribute": "OOD1"}, "compound variants: none"),
        ({"steps": [1, 2]}, "{step} in its name"),
    ],
)
def test_a_question_that_the_run_cannot_answer_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        evaluate("CanonLift-ID", "expert", **keywords)


def test_power(capsys):
    power("0.7,0.8", 50)
    assert capsys.readouterr().out.split("70% against 80%")[1].split()[:2] == ["296", "109"]
    with pytest.raises(InputError, match="from 0 to 1"):
        power("70,80")
