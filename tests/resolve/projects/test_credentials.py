import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.resolve.projects.addresses import hosts_only
from support.cli import envbuild
from support.projects import init_from, named, write

SECRET = "MadeUpTok789abcdEFGH"
FILES = {
    "r.txt": f"""
        -i https://index.example.org/{SECRET}/simple
        --extra-index-url=https://me:{SECRET}@index.example.org/simple
        -f https://index.example.org/links?key={SECRET}
        -r https://example.org/{SECRET}/more.txt
        --proxy me:{SECRET}@example.org
        a @ git+https://{SECRET}@example.org/a.git
        b @ git+https://me:p/{SECRET}@example.org/b.git
        https://example.org/{SECRET}/c-1.0-py3-none-any.whl
        https://example.org/d-1.0-py3-none-any.whl?signature={SECRET}
        e @ git+https://${{TOKEN}}@example.org/e.git
        e @ git+https://me:{SECRET}@example.org/e.git@other
        peft --index-url https://example.org/{SECRET}
    """,
    "pyproject.toml": f"""
        project.dependencies = ["f", "g"]
        [tool.uv]
        override-dependencies = ["h @ https://example.org/{SECRET}/h.zip"]
        index = [{{name = "ours", url = "https://example.org/{SECRET}"}}]
        sources = {{f.index = "ours", g.git = "https://me:{SECRET}@example.org/g"}}
    """,
    "environment.yml": f"""
        channels: ["https://example.org/t/{SECRET}/ours"]
        dependencies: ["https://example.org/t/{SECRET}/ours::numpy"]
        variables: {{HF_TOKEN: {SECRET}}}
    """,
}


def test_none_reaches_the_profile_or_the_screen(project):
    write(FILES)
    sources = [f"--from={name}" for name in FILES]
    result = envbuild("init", "mine", "--cpu", "--json", *sources, env={"TOKEN": SECRET})
    text = (project / "profiles/mine.toml").read_text()
    assert SECRET not in result.stdout + result.stderr + text
    for kept in (
        "a @ git+https://example.org/a.git",
        "d @ https://example.org/d-1.0-py3-none-any.whl",
        "numpy",
    ):
        assert f'"{kept}"' in text
    assert "Left out: c (r.txt:8). Its address seems to hold a credential." in result.stderr


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("r.txt", f"pip install https://example.org/{SECRET}/a.zip"),
        ("r.txt", f"HF_TOKEN={SECRET}"),
        ("r.txt", f"me:{SECRET}@example.org"),
        ("e.yml", f"dependencies: ['a b c d https://example.org/{SECRET}/ [']"),
        ("e.yml", f"dependencies: [\n  x: {SECRET}: ]"),
    ],
)
def test_none_reaches_an_error(project, file, text):
    write({file: text})
    assert SECRET not in envbuild("init", "mine", "--cpu", "--from", file, status=2).stderr


def test_a_commit_is_no_credential(project):
    lines = [
        f"a @ https://example.org/me/a/archive/{'0a' * 20}/a.zip",
        f"b @ git+https://example.org/b@{'0a' * 20}",
    ]
    assert named(init_from({"r.txt": "\n".join(lines)})) == lines


@given(st.text("ab:/@?#%", max_size=6), st.text("ab:/@?#%", max_size=6), st.booleans())
def test_only_the_host_is_shown(before, after, in_login):
    secret = f"{before}SECRET{after}"
    url = f"https://{secret}@example.org/a" if in_login else f"https://example.org/{secret}"
    assert "SECRET" not in hosts_only(f"see {url} there")
