import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs/faults.md").read_text())
    assert named
    assert [name for path, name in named if f"def {name}" not in (ROOT / "tests" / path).read_text()] == []
