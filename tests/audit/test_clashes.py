def test_clashing_files_and_a_waiver(root):
    root.wheel("One_Lib", files={"common/__init__.py": "", "README.md": "1"})
    root.wheel("two", files={"common/__init__.py": "", "README.md": "2"})
    assert (root.audit().ok, root.audit().findings[0].severity) == (True, "warning")
    root.wheel("two", files={"./common/__init__.py": "changed"})
    assert (root.failed(), root.audit().findings[0].blames) == ({"audit.files"}, ("one-lib", "two"))
    waived = root.audit(waived={"audit.files": "Never imported."})
    assert (waived.ok, waived.checks[-1].status, waived.findings[0].severity) == (True, "not-run", "warning")
