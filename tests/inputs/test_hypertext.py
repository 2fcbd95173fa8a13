import pytest

from sortgate.inputs.hypertext import html_content, visible_text


@pytest.mark.parametrize(
    "hidden",
    [
        "<div hidden><p>no</p></div>",
        '<p style="Display : NONE !important">no</p>',
        '<p style="visibility:hidden">no</p>',
        '<p style="opacity:0">no</p>',
        '<p style="font-size:.0px"><b>no</b></p>',
        '<p style="color:transparent">no</p>',
        '<p style="max-height:0;overflow:hidden">no</p>',
        '<p style="position:absolute;left:-9999px">no</p>',
        '<p style="position:absolute;clip:rect(0, 0, 0, 0)">no</p>',
        '<p class="x a">no</p><style>.b, *.a {display:none}</style>',
        "<style>@media screen {#a p {display:none}}</style><div id=a><p>no</p></div>",
        "<ix:header>no</ix:header><iframe>no</iframe><dialog>no</dialog>",
    ],
)
def test_what_a_browser_hides_is_not_text(hidden):
    assert visible_text(f"<body><p>before</p>{hidden}<p>after</p>") == "before\nafter"


@pytest.mark.parametrize(
    "shown",
    [
        '<div style="font-size:0"><p style="font-size:14px">yes</p></div>',
        '<div style="visibility:hidden"><p style="visibility:visible">yes</p></div>',
        '<p style="opacity:0.5;margin-left:-20px;height:0;background-color:transparent">yes</p>',
        '<p style="background-clip:text;color:transparent">yes</p>',
        '<style>p {display:none}</style><p style="display:block">yes</p>',
        "<style>@media print {p {display:none}} p:hover {display:none} div p {display:none}</style><p>yes",
        '<body style="display:none">yes',
    ],
)
def test_what_a_browser_shows_is_kept(shown):
    assert visible_text(shown) == "yes"


def test_declared_charset_means_what_it_does_on_the_web():
    assert html_content("<meta charset=iso-8859-1>“€5”".encode("cp1252"), None).text == "“€5”"
