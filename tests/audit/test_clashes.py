def test_clashing_files_and_a_waiver(root):
    root.wheel("One_Lib", files={"common/__init__.py": "", "README.md": "1"})
    root.wheel("two", files={"common/__init__.py": "", "README.md": "2"})
    assert (root.audit().ok, root.audit().findings[0].severity) == (True, "warning")
    root.wheel("two", files={"./common/__init__.py": "changed"})
    assert (root.failed(), root.audit().findings[0].blames) == ({"audit.files"}, ("one-lib", "two"))
    waived = root.audit(waived={"audit.files": "Never imported."})
    assert (waived.ok, waived.checks[-1].status, waived.findings[0].severity) == (True, "not-run", "warning")


def test_two_builds_of_one_package_only_warn_unless_one_is_for_cuda(root):
    root.wheel("vision", files={"cv/__init__.py": "", "cv/config.py": "qt", "cv/qt.py": ""})
    root.wheel("vision-headless", files={"cv/__init__.py": "", "cv/config.py": "none"})
    (finding,) = root.audit().findings
    assert (finding.severity, "builds of one package" in finding.cause) == ("warning", True)

    root.library("cv/provider.so", needs=[root.library("/usr/lib/libcudart.so.12")])
    root.wheel("cv", files={"cv/__init__.py": "", "cv/config.py": "cuda"})
    assert root.failed() == {"audit.files"}
