"""From records to the summary and its files."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from canon_gym.errors import InputError
from canon_gym.evaluation import statistics
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.store import Run, read_whole_run
from canon_gym.files import BUNDLED
from tests.support import DEVELOPMENT_SEED, ROOT, cli_here

AWKWARD = "<b>=1+1"


def run_of(outcomes, first_seed=0, folder=None, oracle=False, horizon=200):
    """From {policy: {variant: "110e"}}: 1 is a success, 0 a failure x a policy's error and e a lost episode."""
    setup = {"view": "l0", "masks": "sim" if oracle else "learned", "depth": None, "renderer": "fast", "oracle": oracle}
    variants = {variant: [] for cells in outcomes.values() for variant in cells}
    task = {
        "horizon": horizon,
        "variants": variants,
        "policies": {name: {**setup, "sha256": name} for name in outcomes},
    }
    run = Run({"tasks": {"T": task}, "groups": {}}, {}, folder and Path(folder))
    for policy, cells in outcomes.items():
        for variant, marks in cells.items():
            for seed, mark in enumerate(marks, first_seed):
                where = {"task": "T", "policy": policy, "variant": variant, "seed": seed, "init_hash": str(seed)}
                result = {"success": mark == "1", "error": "broke" if mark in "ex" else None, "lost": mark == "e"}
                run.add({**where, **result, "steps": 1, "stage": "done" if mark == "1" else "touched"})
    return run


def test_the_summary_of_known_outcomes():
    run = run_of({"p": {"ID": "1" * 16 + "0000", "OOD1": "0" * 19 + "1", "OOD2": "1" * 14 + "00000e"}})
    summary = Results([run]).summary
    row, (drop, unclear) = summary["tasks"]["T"]["policies"]["p"], summary["tasks"]["T"]["comparisons"]
    assert (summary["episodes"], summary["errors"]) == (60, 1)
    assert [(c["successes"], c["episodes"], c["errors"]) for c in row["cells"].values()] == [
        (16, 20, 0),
        (1, 20, 0),
        (14, 19, 1),
    ]
    assert row["cells"]["ID"]["interval"] == statistics.wilson(16, 20)
    assert row["cells"]["ID"]["stages"] == {"done": 16, "touched": 4}
    assert (row["ood"]["mean"], row["ood"]["worst"], row["ood"]["retained"]) == pytest.approx(
        (7 / 19, 0.05, 7 / 19 / 0.8)
    )
    assert (drop["gains"], drop["losses"], drop["difference"], drop["verdict"]) == (1, 16, -0.75, "lower")
    assert drop["p_holm"] == pytest.approx(2 * 2 * 18 / 2**17)
    assert (unclear["pairs"], unclear["p_holm"], unclear["verdict"]) == (19, 0.5, "inconclusive")


def test_different_scenes_are_never_paired():
    run = run_of({"a": {"ID": "111"}, "b": {"ID": "000"}})
    next(iter(run.records.values()))["init_hash"] = "another"
    assert [c["pairs"] for c in Results([run]).summary["tasks"]["T"]["comparisons"]] == [2]


def test_merging_pools_like_with_like_and_counts_once():
    runs = [
        run_of({"p": {"ID": "11e"}}, folder="a"),
        run_of({"p": {"ID": "100"}}, first_seed=1, folder="b"),
        run_of({"p": {"ID": "11"}}, folder="c", oracle=True),
    ]
    rows = Results(runs).summary["tasks"]["T"]["policies"]
    assert {name: (r["cells"]["ID"]["successes"], r["cells"]["ID"]["episodes"]) for name, r in rows.items()} == {
        "p": (2, 4),
        "p (c)": (2, 2),
    }
    with pytest.raises(InputError, match="horizon was 200"):
        Results([runs[0], run_of({"p": {"ID": "1"}}, horizon=9)])


@pytest.mark.parametrize(
    ("second", "seed", "probes", "reason"),
    [
        ("10", 0, ([[0.5]], [[0.5]]), "seed 1 contradict each other"),
        ("00", 2, ([[0.5]], [[0.6]]), "actions on fixed observations differ"),
        ("00", 2, (None, None), "nothing shows that they are the same policy"),
        ("00", 2, ([[0.5]], [[0.5 + 1e-7]]), None),
    ],
)
def test_merging_pools_only_what_is_shown_to_be_one_policy(second, seed, probes, reason):
    runs = [run_of({"p": {"ID": "11"}}, folder="a"), run_of({"p": {"ID": second}}, seed, folder="b")]
    for run, probe in zip(runs, probes, strict=True):
        run.setup["probes"] = {"T": {"variants": {}, "policies": {"p": {"actions": probe}}}}
    results = Results(runs)
    counts = [row[1].split("\n")[2] for row in results.tables("success")[0].rows]
    assert counts == (["2/2", f"{second.count('1')}/2"] if reason else ["2/4"])
    assert reason in str(results) if reason else not results.notes


def test_an_error_is_a_failure_and_a_lost_episode_marks_every_figure_that_lacks_it():
    outcomes = {"a0": {"ID": "1111", "OOD1": "1xxx"}, "a1": {"ID": "1111", "OOD1": "1000"}}
    outcomes |= {"b0": {"ID": "1111", "OOD1": "11ee"}, "b1": {"ID": "111e", "OOD1": "1111"}}
    results = Results([run_of(outcomes)], {"a": ["a0", "a1"], "b": ["b0", "b1"]})
    task = results.summary["tasks"]["T"]
    assert task["policies"]["a0"]["ood"]["mean"] == task["methods"]["a"]["cells"]["OOD1"]["rate"] == 0.25

    def flags(kind):
        (table,) = results.tables(kind)
        assert "An incomplete figure" in table.note
        return ["".join("!" if "incomplete" in cell else "." for cell in row) for row in table.rows]

    assert flags("success") == ["......", "......", "..!!!!", ".!...!"]
    assert flags("methods") == ["....", ".!!!"]
    assert flags("method_comparisons") == ["...!!"] * 3
    for c, row in zip(task["comparisons"], flags("comparisons"), strict=True):
        cells = {(c["policy"], c["variant"]), (c["against_policy"], c["against_variant"])}
        assert ("!" in row) == bool(cells & {("b0", "OOD1"), ("b1", "ID")})


def test_a_run_of_0_4_0_opens_whole_and_its_errors_inflate_nothing(tmp_path):
    """0.4.0 wrote it, and reported 1/1 for the policy that raised in three episodes of four."""
    old = read_whole_run(ROOT / "tests" / "data" / "run-0.4.0")
    results = Results([old])
    rows = results.summary["tasks"]["CanonLift"]["policies"]
    cells = {name: [row["cells"]["ID"][key] for key in ("successes", "episodes", "lost")] for name, row in rows.items()}
    assert cells == {"crashes": [1, 4, 0], "bundled": [4, 4, 0], "copy": [4, 4, 0], "down": [0, 0, 4]}
    assert rows["crashes"]["setup"]["proprio"] == "robomimic"
    assert "'twins' needs distinct weights" in results.notes[0]
    results.write(str(tmp_path))
    assert "1/4; 3 errors" in (tmp_path / "results.md").read_text()
    twice = Results([old, old]).summary["tasks"]["CanonLift"]["policies"]
    assert {name.split()[0] for name in twice.keys() - rows.keys()} == {"crashes", "down"}
    with pytest.raises(InputError, match="distinct weights"):
        Results([old], {"m": ["bundled", "copy"]})


def test_training_seeds_are_grouped():
    good, bad = {"ID": "1" * 30, "OOD1": "1" * 29 + "0"}, {"ID": "1" * 30, "OOD1": "0" * 28 + "11"}
    run = run_of({"a0": bad, "a1": bad, "a2": bad, "b0": good, "b1": good})
    results = Results([run], {"a": ["a0", "a1", "a2"], "b": ["b0", "b1"]})
    task = results.summary["tasks"]["T"]
    assert task["methods"]["b"]["cells"]["OOD mean"]["rate"] == pytest.approx(29 / 30)
    assert task["methods"]["b"]["cells"]["ID"]["interval"] == statistics.wilson(30, 30)
    assert [c["verdict"] for c in task["method_comparisons"]] == ["inconclusive", "higher", "higher"]
    assert "3 seeds" in str(results)


def test_names_stay_text_and_oracles_are_marked_in_every_file(tmp_path):
    names = [AWKWARD, "=cmd|x", r"$a_\input{b}$ 5% [c](d)"]
    Results([run_of({name: {"ID": "10", "OOD1": "ee"} for name in names}, oracle=True)]).write(tmp_path)
    html, markdown, latex = ((tmp_path / name).read_text() for name in ("report.html", "results.md", "results.tex"))
    assert "<b>" not in html + markdown + latex
    assert "&lt;b&gt;=1+1 (oracle)" in html
    assert r"| =cmd\|x (oracle)" in markdown
    assert "](d)" not in markdown.replace(r"\]", "")
    assert r"\textless{}b\textgreater{}=1+1 (oracle)" in latex
    assert r"\$a\_\textbackslash{}input\{b\}\$ 5\% {[}c{]}(d)" in latex
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["policy"] for row in rows[::2]] == [AWKWARD, "'=cmd|x", names[2]]
    assert [(row["oracle"], row["rate"], row["errors"]) for row in rows[:2]] == [
        ("True", "0.5", "0"),
        ("True", "", "2"),
    ]


PAGE_FACTS = """
<script>
const state = async () => {
  const videos = [...document.querySelectorAll("video")];
  await Promise.all(videos.map(v => v.readyState ? 0 : new Promise(done => v.onloadedmetadata = v.onerror = done)));
  console.log("FACTS" + JSON.stringify({
    bold: document.querySelectorAll("b").length,
    names: [...document.querySelector("tbody").rows].map(row => row.cells[0].firstChild.textContent),
    images: [...document.images].map(image => image.naturalWidth),
    videos: videos.map(video => video.videoWidth),
    captions: [...document.querySelectorAll("figcaption strong")].map(caption => caption.textContent),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  }) + "END");
};
addEventListener("load", state);
</script>
"""


def page_facts(page, tmp_path):
    """What headless Chromium makes of the page. The copy lets this one script run."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    copy = tmp_path / "page.html"
    copy.write_text(page.read_text().replace("style-src", "script-src 'unsafe-inline'; style-src") + PAGE_FACTS)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --remote-debugging-pipe --window-size=420,900"
    words = [
        browser,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    words += ["--no-sandbox"] * (os.geteuid() == 0)
    # The debugging pipe keeps the browser open until standard input closes.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>/dev/null', "sh", *words, copy.as_uri()]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        found = next(match for line in process.stderr if (match := re.search("FACTS(.*)END", line)))
        process.communicate()
    return json.loads(found.group(1))


@pytest.mark.once
def test_the_merged_page_in_a_browser(tmp_path):
    shutil.copytree(BUNDLED / "lift" / "fmp-l0", tmp_path / AWKWARD)
    common = ["eval", "CanonLift-ID", "--episodes", 1, "--seed", DEVELOPMENT_SEED]
    cli_here(*common, "--policy", AWKWARD, "--out", "a", cwd=tmp_path)
    (tmp_path / "idle.py").write_text("def make():\n    return lambda observation: [[0] * 7] * 100\n")
    cli_here(*common, "--policy", "idle:make", "--view", "l0", "--masks", "sim", "--out", "b", cwd=tmp_path)
    assert AWKWARD in cli_here("report", "a", "b", "--out", "both", cwd=tmp_path).stdout
    assert "nothing is overwritten" in cli_here("report", "a", "b", "--out", "a", cwd=tmp_path, status=2).stderr

    page = tmp_path / "both" / "report.html"
    assert not re.search(r'(src|href)="(?!data:)', page.read_text()), "the page is one offline file"
    facts = page_facts(page, tmp_path)
    assert facts["names"] == [AWKWARD, "idle:make (oracle)"]
    assert (facts["bold"], facts["overflow"]) == (0, 0)
    assert len(facts["images"]) == 3
    assert all(facts["images"])
    assert facts["videos"] == [4 * 168] * 2
    assert facts["captions"] == ["Failure:", "Success:"]
