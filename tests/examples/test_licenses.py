import zipfile

from sortgate.examples import licenses

TEXT = "You may copy this work.\n---\nKeep this notice."
FILES = {
    "licenses/free.LICENSE": f"---\nkey: free\ncategory: Permissive\n---\n{TEXT}",
    "licenses/terse.LICENSE": "---\nkey: terse\ncategory: Copyleft\n---\nShare alike.",
    "rules/notice.RULE": f"---\r\nlicense_expression: terse\r\nis_license_notice: yes\r\n---\r\n{TEXT}",
    "rules/short.RULE": "---\nlicense_expression: free\nis_license_text: yes\n---\nFree.",
    "rules/compound.RULE": f"---\nlicense_expression: free OR terse\nis_license_text: yes\n---\n{TEXT}",
    "rules/mention.RULE": f"---\nlicense_expression: free\nis_license_reference: yes\n---\n{TEXT}",
    "rules/README.md": "No front matter.",
    "other/stray.LICENSE": f"---\nkey: stray\ncategory: Permissive\n---\n{TEXT}",
}


def test_long_texts_and_notices_of_a_single_licence_get_its_category(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.whl", "w") as wheel:
        for name, content in FILES.items():
            wheel.writestr(f"licensedcode/data/{name}", content)
    rows = licenses.read({"scancode": tmp_path}, licenses.Options(min_words=5))
    assert [(row.id, row.label, row.sublabel, row.text.strip()) for row in rows] == [
        ("free.LICENSE", "Permissive", "free", TEXT),
        ("notice.RULE", "Copyleft", "terse", TEXT),
    ]
