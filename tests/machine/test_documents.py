import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.diagnostics import InputError
from tilewright.documents import MAX_BYTES, Record, read_document


class Load(Record):
    tensor: str
    slots: int = 2


class Plan(Record):
    slots: int = 1
    loads: tuple[Load, ...] = ()
    named: dict[str, Load | None] | None = None


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_document(tmp_path / name, Plan)


def test_toml_and_json_give_the_same_value(tmp_path):
    expected = Plan(loads=(Load(tensor="a"),))
    assert read(tmp_path, "p.toml", '\ufeffformat = 1\r\n[[loads]]\r\ntensor = "a"\r\n') == expected
    assert read(tmp_path, "p.json", '\ufeff{"format": 1,\r\n"loads": [{"tensor": "a"}]}') == expected
    assert read(tmp_path, "p.toml", 'format = 1.0\r[[loads]]\rtensor = "a"') == expected
    assert read(tmp_path, "p.json", '{"format": 1, "loads": [{"tensor": "a"}]}' + " " * MAX_BYTES) == expected


TWO_LOADS = 'format = 1\n# slots = 0\nslots = 3\n[[loads]]\ntensor = "a"\nslots = 1\n[[loads]]\n'


@pytest.mark.parametrize(
    ("name", "content", "line", "message", "hint"),
    [
        ("p.toml", TWO_LOADS + 'tensor = "b"\nslots = "many"\n', 9, "`loads[1].slots` cannot be 'many'", "integer"),
        ("p.toml", TWO_LOADS + 'tensro = "b"\n', 8, "unknown key `loads[1].tensro`", "did you mean `tensor`?"),
        ("p.toml", "format = 1\n[named.a]\nslots = 1\n", 2, "`named.a.tensor` is missing", "give"),
        ("p.toml", 'format = 1\n\nnamed.a = { tensor = "a", slot = 1 }', 3, "unknown key", "did you mean `slots`?"),
        ("p.json", '{"format": 1, "loads": [\n{"tensor": "a"},\n{"tensor": 3}]}', 3, "cannot be 3", "string"),
        ("p.toml", "\nformat = 2\n", 2, "unknown format 2", "reads format 1"),
        ("p.toml", "format = true\n", 1, "unknown format True", "reads format 1"),
        ("p.toml", "slots = 2\n", 1, "does not state its `format`", "format = 1"),
        ("p.toml", "format = 1\nslots = = 2\n", 2, "malformed TOML", "missing quote"),
        ("p.json", '{"format": 1,\n\n}', 3, "malformed JSON", "missing quote"),
        ("p.toml", 'format = "1"', 1, "unknown format '1'", "no quotes"),
        ("p.toml", "format = 1\nSLOTS = 2", 2, "unknown key", "did you mean `slots`?"),
        ("p.toml", "format = 1\nslots =\u00a02", 2, "malformed TOML", "no-break space"),
        ("p.json", '{"format": 1,\n\u201cslots\u201d: 2}', 2, "malformed JSON", "left double quotation mark"),
        ("p.json", '{"format": 1,\n// two\n"slots": 2}', 2, "malformed JSON", "remove this line"),
        ("p.json", '{"format": 1, "slots": 2, "slots": 3}', 0, "`slots` twice", "keep one"),
        ("p.json", "[1]", 1, "expected a table", "format"),
        pytest.param("p.json", "[" * 100_000, 1, "nested more than", "right file", id="deep brackets"),
        pytest.param("p.toml", "format = 1\n" + "a." * 50 + "a = 1", 1, "nested more", "right file", id="deep keys"),
        pytest.param("p.toml", "#" * (MAX_BYTES + 1), 0, "over 1 MiB", "right one", id="large"),
        ("p.toml", b"format = 1\n\xff", 0, "not UTF-8", "save it"),
    ],
)
def test_a_fault_has_a_line_and_a_hint(tmp_path, name, content, line, message, hint):
    with pytest.raises(InputError) as caught:
        read(tmp_path, name, content)
    assert (caught.value.location.file, caught.value.location.line) == (str(tmp_path / name), line)
    assert message in str(caught.value)
    assert hint in caught.value.hint


@pytest.mark.parametrize("name", ["absent.toml", "."])
def test_an_unreadable_path_is_a_diagnostic(tmp_path, name):
    with pytest.raises(InputError, match="cannot read the file"):
        read_document(tmp_path / name, Plan)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, len(TWO_LOADS)), st.integers(0, 4), st.text("[]{}=.\"'\n#1a ", max_size=4))
def test_a_damaged_file_is_read_or_diagnosed(tmp_path_factory, at, cut, noise):
    text = TWO_LOADS + 'tensor = "b"\n'
    try:
        assert isinstance(read(tmp_path_factory.getbasetemp(), "p.toml", text[:at] + noise + text[at + cut :]), Plan)
    except InputError as error:
        assert error.location.line and error.hint
