"""``docs/benchmark-tables.md``: the machine, what fell short, and the sections."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks.harness import HEADER, MISSED, WRONG
from benchmarks.sections import TITLES

PAGE = Path(__file__).parents[1] / "docs" / "benchmark-tables.md"
MARK = "<!-- From here on, the page is written by: make benchmark ARGS=--write -->\n"
#: Follows a machine's description, and precedes the names of what it measured.
SECTIONS = " Sections: "
LIBRARIES = (
    *("numpy", "scipy", "isal", "nilearn", "scikit-learn", "pybids", "mne", "python-picard"),
    *("celer", "skglm", "gglasso", "GPy", "neuroCombat"),
)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = [f"{one.name} {one.version}" for name in LIBRARIES for one in distributions(name=name)]
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}) and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB. Python {platform.python_version()}, "
        f"{', '.join(found)}."
    )


def render(sections: Mapping[str, str], machines: Mapping[str, str] | None = None) -> str:
    """Markdown, from each section's own by its name. ``machines`` says, also by name, where those
    were measured that do not come from this machine with these versions."""
    names = [name for name in TITLES if name in sections]
    lines = "\n".join(sections[name] for name in names).splitlines()
    short = [line for line in lines if line.startswith("|") and (MISSED in line or WRONG in line)]
    measured_on, here = defaultdict[str, list[str]](list), machine()
    for name in names:
        measured_on[(machines or {}).get(name, here)].append(f"`{name}`")
    parts = {
        "Machine": "\n\n".join(f"{one}{SECTIONS}{', '.join(n)}." for one, n in measured_on.items()),
        "Rows that fall short": "\n".join([HEADER, *short]) if short else "None.",
        **{TITLES[name]: sections[name] for name in names},
    }
    return "".join(f"\n## {title}\n\n{text}\n" for title, text in parts.items())


def update(page: Path, sections: Mapping[str, str]) -> None:
    """Replace these sections. The others stay, each with the machine that measured it."""
    written, generated = page.read_text(encoding="utf-8").split(MARK)
    old = dict(part.strip().split("\n\n", 1) for part in generated.split("\n## ")[1:])
    kept = {name: old[title] for name, title in TITLES.items() if title in old}
    machines = {
        name: description
        for description, names in re.findall(f"(.*){SECTIONS}(.*)", old.get("Machine", ""))
        for name in re.findall(r"\w+", names)
        if name not in sections
    }
    page.write_text(written + MARK + render(kept | dict(sections), machines), encoding="utf-8")
