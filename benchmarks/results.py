"""Write the tables of `canon-gym reproduce` into the docs. Given its folder, first take new summaries from there."""

import json
import re
import shutil
import sys
from pathlib import Path

from canon_gym.evaluation.export import markdown
from canon_gym.reproduction.display import as_table

ROOT = Path(__file__).parents[1]
SUMMARIES, PAGES = ROOT / "docs" / "results", (ROOT / "README.md", ROOT / "docs" / "results.md")


def filled(page):
    def table(found):
        summary = json.loads((SUMMARIES / f"{found[2]}.json").read_text())
        return found[1] + markdown([as_table(summary)]).split("\n", 2)[2] + found[3]

    return re.sub(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", table, page.read_text(), flags=re.DOTALL)


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for path in Path(folder).glob("tables/*/table.json"):
            shutil.copyfile(path, SUMMARIES / f"{path.parent.name}.json")
    for page in PAGES:
        page.write_text(filled(page))
