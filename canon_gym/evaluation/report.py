"""Results: one or more runs, their summary, and every file that is made from it."""

import base64
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from canon_gym.errors import InputError
from canon_gym.evaluation import export
from canon_gym.evaluation.groups import check_members, group_fault
from canon_gym.evaluation.media import sheet_path, video_path
from canon_gym.evaluation.merge import merge
from canon_gym.evaluation.store import UNVERIFIED, Run
from canon_gym.evaluation.summary import summarize
from canon_gym.evaluation.tables import Table, is_suite, marked, overall_tables, task_tables
from canon_gym.files import StrPath, as_path, locked, write_text

FILES = ("summary.json", "report.html", "results.md", "results.csv", "results.tex")
_SVG = "image/svg+xml"


class Results:
    """`groups` names methods, each with the policies that are its training seeds."""

    def __init__(
        self, runs: Sequence[Run], groups: Mapping[str, Sequence[str]] | None = None, reused: int | None = None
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
        check_members(asked, list(dict.fromkeys(name for names in self._names for name in names.values())))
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
        return [table for kind, table in each if not kinds or kind in kinds]

    def headline(self) -> list[Table]:
        """The tables that no reader may miss. With several tasks, a table by task stands for each one's own."""
        first = ("overall", "by_task") if "overall" in self.summary else ("success",)
        return self.tables(*first, "sweeps", "methods", "not_found", "errors", "lost")

    def remarks(self) -> list[str]:
        """The notes, and how many episodes were reused."""
        count = f"Reused {self.reused} of {len(self._merged.records)} episodes from an earlier run."
        return [*self.notes, *([] if self.reused is None else [count])]

    def __str__(self) -> str:
        return export.markdown(self.headline(), self.remarks())

    def write(self, folder: StrPath) -> None:
        summary, tables = json.dumps(self.summary, indent=1) + "\n", self.tables()
        markdown, latex = export.markdown(tables, self.notes), export.latex(tables, self.notes)
        texts = (summary, self._html(), markdown, export.cells_csv(self.summary), latex)
        with locked(folder):
            for name, text in zip(FILES, texts, strict=True):
                write_text(as_path(folder) / name, text)

    def _html(self) -> str:
        import jinja2

        from canon_gym.evaluation.plot import heat_map, success_plot, sweep_plot

        tasks = [
            {
                "name": task,
                "about": about,
                "tables": task_tables(task, about),
                "suite": is_suite(about),
                "plot": _embedded((heat_map if is_suite(about) else success_plot)(about), _SVG),
                "sweeps": [_embedded(sweep_plot(about, sweep), _SVG) for sweep in about.get("sweeps", [])],
                **self._media(task),
            }
            for task, about in self.summary["tasks"].items()
        ]
        loader = jinja2.PackageLoader("canon_gym.evaluation", "")
        page = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return page.get_template("report.html.jinja").render(
            summary=self.summary, reused=self.reused, tasks=tasks, marked=marked, overall=overall_tables(self.summary)
        )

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


def _embedded(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
