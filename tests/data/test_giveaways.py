from dataclasses import replace

from sortgate.data.audit import opening_codes
from sortgate.data.rows import Row


def rows(opening, label, sublabel=None, count=30):
    return [
        Row(id=f"{opening}-{label}-{sublabel}-{i}", text=opening, label=label, sublabel=sublabel)
        for i in range(count)
    ]


MAIL = rows("Dear all", "mail")


def test_an_exhibit_number_that_fixes_the_subclass_is_named_though_it_spells_no_label():
    listed, bylaws = rows("<PAGE> EX-21.1", "record", "subsidiaries"), rows("Exhibit A", "record", "bylaws")
    found, codes = opening_codes(listed + bylaws + MAIL)
    assert found == sorted(row.id for row in listed)
    assert codes == ['"ex 21" opens 30 of 30 groups of record / subsidiaries']


def test_a_number_that_several_classes_share_is_no_code():
    assert opening_codes(rows("Form 10", "record") + rows("Form 10", "contract") + MAIL) == ([], [])


def test_copies_of_one_document_make_no_code():
    assert opening_codes([replace(row, group="one") for row in rows("Exhibit 21", "record")] + MAIL) == (
        [],
        [],
    )
