"""Results: one or more runs, their summary, and every file that is made from it."""

import base64
import io
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from canon_gym.errors import InputError
from canon_gym.evaluation import export
from canon_gym.evaluation.comparisons import check_pairs, named_pairs
from canon_gym.evaluation.figures import metrics
from canon_gym.evaluation.groups import check_members, group_fault
from canon_gym.evaluation.media import sheet_path, video_path
from canon_gym.evaluation.merge import merge
from canon_gym.evaluation.paper import paper_tables
from canon_gym.evaluation.store import UNVERIFIED, Run
from canon_gym.evaluation.summary import summarize
from canon_gym.evaluation.tables import Table, is_suite, marked, overall_tables, task_tables
from canon_gym.evaluation.words import sentences, variants_table
from canon_gym.files import StrPath, as_path, locked, staged, write_text

FILES = ("summary.json", "report.html", "results.md", "results.csv", "results.tex", "table.tex", "plots")
"""In the order of writing. The last is a folder."""
_PLOTTED = 4
"""With more tasks than this, only their mean is plotted."""
_SVG = "image/svg+xml"


class Results:
    """`groups` names methods, each with the policies that are its training seeds. `compare` replaces the runs'."""

    def __init__(
        self,
        runs: Sequence[Run],
        groups: Mapping[str, Sequence[str]] | None = None,
        reused: int | None = None,
        compare: Any = None,
    ) -> None:
        merged, asked = merge(runs), groups or {}
        self._runs, self._merged, self._names = runs, merged.run, merged.names
        self.reused = reused
        """How many of its episodes `evaluate` found in its folder."""
        self.notes = merged.notes
        """What a reader must know of how the rows came about."""
        for task, rows in merged.rows.items():
            self.notes += [
                f"{task}: {name} was resumed with --resume, and nothing shows that its episodes are of one sequential "
                "run of one policy."
                for name, row in rows.items()
                if UNVERIFIED in row.probes
            ]
        setup, policies = merged.run.setup, list(dict.fromkeys(n for names in self._names for n in names.values()))
        if setup.get("stop_early"):
            if asked or compare:
                raise InputError("Early stopping fixed this run's comparisons. Report it without --compare or --group.")
            self.notes.append(
                "This run used early stopping. Every interval and p is adjusted, so that it holds wherever the run "
                "stopped. A gap that stopped it tends to be overestimated, so quote its interval."
            )
        if compare:
            setup["compare"] = named_pairs(compare, policies)
            check_pairs(setup["compare"], setup["tasks"])
        check_members(asked, policies)
        self._merged.setup["groups"] |= asked
        for method, members in list(self._merged.setup["groups"].items()):
            if fault := group_fault(method, members, merged.rows):
                if method in asked:
                    raise InputError(f"{fault} Correct the group, or leave it out.")
                # A stored group must not keep its run from opening.
                del self._merged.setup["groups"][method]
                self.notes.append(f"{fault} It is left out.")

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """The lines of episodes.jsonl, by task, policy, variant and seed."""
        return [record for _, record in sorted(self._merged.records.items())]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return summarize(self._merged) | {"notes": self.notes}

    def tables(self, *kinds: str) -> list[Table]:
        """Every table, or those of the kinds that `overall_tables` and `task_tables` name."""
        each = [(kind, table) for kind, tables in overall_tables(self.summary).items() for table in tables]
        each += [pair for task, about in self.summary["tasks"].items() for pair in task_tables(task, about).items()]
        each.sort(key=lambda pair: pair[0] not in ("overall", *(() if "overall" in self.summary else ("success",))))
        return [table for kind, table in each if not kinds or kind in kinds]

    def sentences(self) -> list[str]:
        """One for each primary comparison."""
        return sentences(self.summary)

    def metrics(self) -> dict[str, float]:
        """Rates from 0 to 1 in a flat dict, for TensorBoard or W&B, under keys such as "CanonLift/mine/ID/success"."""
        return metrics(self.summary)

    def headline(self) -> list[Table | str]:
        """What no reader may miss. With several tasks, the tables by task stand for each one's own."""
        first, *others = self.tables("overall" if "overall" in self.summary else "success")
        methods = ("overall_methods",) if "overall" in self.summary else ("methods", "method_comparisons")
        others += self.tables("overall_means" if "overall" in self.summary else "means")
        others += self.tables("curves", "by_task", "sweeps", "attribution", *methods, "not_found", "errors", "lost")
        return [first, *self.sentences(), *others]

    def remarks(self) -> list[str]:
        """The notes, and how many episodes were reused."""
        count = f"Reused {self.reused} of {len(self._merged.records)} episodes from an earlier run."
        return [*self.notes, *([] if self.reused is None else [count])]

    def __repr__(self) -> str:
        from rich.console import Console

        from canon_gym.evaluation.console import print_table

        console = Console(file=(out := io.StringIO()), width=120, force_terminal=False, force_jupyter=False)
        for part in [*self.headline(), *self.remarks()]:
            if isinstance(part, str):
                out.write(f"\n{part}\n")
            else:
                print_table(console, part.title, part.header, part.rows, part.note, part.labels)
        return "\n".join(line.rstrip() for line in out.getvalue().strip().splitlines())

    def _repr_html_(self) -> str:
        return _rendered("notebook", parts=[*self.headline(), *self.remarks()])

    def write(self, folder: StrPath) -> None:
        summary, tables = json.dumps(self.summary, indent=1) + "\n", self.tables()
        markdown = export.markdown([tables[0], *self.sentences(), *tables[1:], self._variants()], self.notes)
        latex, paper, plots = export.latex(tables, self.notes), paper_tables(self.summary), self._plots()
        texts = (summary, self._html(plots), markdown, export.cells_csv(self.summary), latex, paper)
        with locked(folder):
            for name, text in zip(FILES, texts, strict=False):
                write_text(as_path(folder) / name, text)
            _write_plots(as_path(folder) / FILES[-1], plots)

    def _variants(self) -> Table:
        return variants_table(self.summary["tasks"])

    def _plots(self) -> dict[tuple[str, ...], Any]:
        """Matplotlib figures, by kind and then by what each shows."""
        from canon_gym.evaluation import plot

        summary, plots = self.summary, dict[tuple[str, ...], Any]()
        if about := summary.get("overall"):
            plots["success",] = (plot.heat_map if is_suite(about) else plot.success_plot)(about)
            plots |= {("by-task", policy): plot.task_map(summary, policy) for policy in about["policies"]}
        for task, about in summary["tasks"].items():
            if len(summary["tasks"]) <= _PLOTTED:
                plots["success", task] = (plot.heat_map if is_suite(about) else plot.success_plot)(about)
            plots |= {("sweep", task, s["factor"]): plot.sweep_plot(about, s) for s in about.get("sweeps", [])}
        return plots | ({("curves",): plot.curve_plot(summary)} if "curves" in summary else {})

    def _html(self, plots: dict[tuple[str, ...], Any]) -> str:
        from canon_gym.evaluation.plot import svg

        # The page's shaded tables stand for the maps by task.
        images = {key: _embedded(svg(figure), _SVG) for key, figure in plots.items() if key[0] != "by-task"}
        tasks = [
            {"name": task, "about": about, "tables": task_tables(task, about), **self._media(task)}
            for task, about in self.summary["tasks"].items()
        ]
        return _rendered(
            "report", summary=self.summary, reused=self.reused, tasks=tasks, marked=marked, plots=images,
            overall=overall_tables(self.summary), sentences=self.sentences(), variants=self._variants(),
        )  # fmt: skip

    def _media(self, task: str) -> dict[str, Any]:
        sheets, videos = [], {}
        for run, names in zip(self._runs, self._names, strict=True):
            if run.folder is None or task not in run.setup["tasks"]:
                continue
            if (sheet := sheet_path(run.folder, run, task)).exists():
                sheets.append(_embedded(sheet.read_bytes(), "image/png"))
            for episode, record in run.records.items():
                if episode.task == task and (video := video_path(run.folder, episode)).exists():
                    policy, source = names[episode[:2]], _embedded(video.read_bytes(), "video/mp4")
                    videos[record["success"], policy, *episode[2:]] = {**record, "policy": policy, "source": source}
        return {"sheets": list(dict.fromkeys(sheets)), "videos": [videos[key] for key in sorted(videos)]}


def _rendered(page: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("canon_gym.evaluation", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(f"{page}.html.jinja").render(**values)


def _write_plots(folder: Path, plots: dict[tuple[str, ...], Any]) -> None:
    """An earlier report's plots go, since they would pass for this one's."""
    from canon_gym.evaluation.plot import pdf

    written: set[Path] = set()
    for key, figure in plots.items():
        name = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(key)).strip("-")[:120]
        while (path := folder / f"{name}.pdf") in written:
            name += "-"
        with staged(path) as scratch:
            scratch.write_bytes(pdf(figure))
        written.add(path)
    for kind in ("success", "by-task", "sweep", "curves"):
        for stale in {*folder.glob(f"{kind}*.pdf")} - written:
            stale.unlink()


def _embedded(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
