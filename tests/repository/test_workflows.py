import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_github_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    assert [path.stem for path in workflows] == ["publish", "refresh", "tests"]
    result = subprocess.run(["actionlint", *workflows], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
