import os

from sortgate.inputs import Columns, column_names, read


def build(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def test_folder_levels_are_the_labels(tmp_path):
    names = [
        "loose.txt",
        "claim/water/old/b.txt",
        "claim/a.txt",
        "claim/README.md",
        ".git/x",
        "claim/.DS_Store",
    ]
    build(tmp_path, dict.fromkeys(names, "words"))
    assert [(r.id, r.label, r.sublabel) for r in read(tmp_path, Columns(label="label", sublabel="sub"))] == [
        ("claim/README.md", "claim", ""),
        ("claim/a.txt", "claim", ""),
        ("claim/water/old/b.txt", "claim", "water"),
        ("loose.txt", "", ""),
    ]
    assert {r.sublabel for r in read(tmp_path, Columns(label="label"))} == {""}
    assert {r.label for r in read(tmp_path, Columns())} == {""}
    assert column_names(tmp_path) is None


def test_data_set_snapshot_takes_its_splits_from_paths(tmp_path):
    tables = ["data/dev/0000.csv", "data/latest.csv", "data/test-00000-of-00001.csv"]
    build(
        tmp_path,
        dict.fromkeys(tables, "text,label\na,x\n") | {"README.md": "card", "dataset_infos.json": "{}"},
    )
    build(tmp_path, {"data/train.csv": "text,label,split\na,x,certification\n"})
    assert [(r.id, r.label, r.split) for r in read(tmp_path, Columns(label="label", split="split"))] == [
        ("data/dev/0000.csv:1", "x", "validation"),
        ("data/latest.csv:1", "x", "train"),
        ("data/test-00000-of-00001.csv:1", "x", "test"),
        ("data/train.csv:1", "x", "certification"),
    ]
    assert column_names(tmp_path) == ["text", "label"]


def test_batch_goes_on_past_whatever_cannot_be_read(tmp_path):
    build(tmp_path, {"a.csv": "body\nx\n", "b.xlsx": "damaged", "z.txt": "fine"})
    (tmp_path / "c.txt").symlink_to("gone")
    os.mkfifo(tmp_path / "d.csv")
    assert [(r.id, bool(r.problem)) for r in read(tmp_path, Columns())] == [
        ("a.csv", True),
        ("b.xlsx", True),
        ("c.txt", True),
        ("d.csv", True),
        ("z.txt", False),
    ]


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    build(tmp_path, {"elsewhere/a.txt": "words", "root/b.txt": "words"})
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    assert [r.id for r in read(tmp_path / "root", Columns())] == ["b.txt", "linked/a.txt"]
