"""The README's commands, so that the tests run what users are told to."""

from pathlib import Path

README = Path(__file__).parents[2] / "README.md"


def command_in_readme(start: str) -> str:
    (line,) = (it for it in README.read_text().splitlines() if it.startswith(start))
    return line.split("#")[0].strip()
