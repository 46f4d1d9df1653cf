import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewclip.base import limits
from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.datasets.labels import (
    check_templates,
    clean_label,
    lookalike_labels,
    parse_labels,
    read_labels,
    read_templates,
)

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")

LABELS = [["sea_lion"], ["tench, Tinca tinca"], ['12" café pizza'], ["ok", "a good part", "no defect"]]
CLASSES = {
    "sea_lion": ("sea lion",),
    "tench, Tinca tinca": ("tench, Tinca tinca",),
    '12" café pizza': ('12" café pizza',),
    "ok": ("a good part", "no defect"),
}
TEMPLATES = ("a photo of a {}, a type of pet.", 'the number: "{}".', '"{}" in a "café"')


def lines(rows, end="\n", cell=str):
    return "".join("\t".join(map(cell, row)) + end for row in rows)


SAVED_AS = {
    "clean": lambda rows: lines(rows).encode(),
    "notepad": lambda rows: lines(rows, "\r\n").rstrip().encode("utf-8-sig"),
    "old mac": lambda rows: lines(rows, "\r").encode(),
    "utf-16": lambda rows: lines(rows, "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda rows: ("\ufeff" + lines(rows)).encode("utf-16-be"),
    "blank lines": lambda rows: ("\n" + lines(rows, "\n \n\t\t\n,,\n")).encode(),
    "trailing tabs": lambda rows: lines(rows, "\t\t\n").encode(),
    "trailing commas": lambda rows: lines(rows, ",,\n").encode(),
    "semicolons": lambda rows: ("sep=;\n" + lines(rows, ";\n")).encode(),
    "quoted": lambda rows: lines(rows, cell=lambda text: '"' + text.replace('"', '""') + '"').encode(),
    "padded": lambda rows: lines(rows, cell=lambda text: f" {text} ").encode(),
    "no-break spaces": lambda rows: lines(rows).replace(" ", "\xa0").encode(),
    "decomposed": lambda rows: lines(rows).replace("é", "e\u0301").encode(),
    "joined": lambda rows: b"".join(lines([row]).encode("utf-8-sig") for row in rows),
    "fenced": lambda rows: f"```text\n{lines(rows)}```\n".encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "list.txt").write_bytes(data)
        return tmp_path / "list.txt"

    return save


@pytest.mark.parametrize("label", ["../x", "<img src=x>", "猫", "\x1b[31mred", "=1+1", "a\nb", "A_b"])
def test_any_text_is_a_label(label):
    assert clean_label(f" {label}\n") == label


@given(st.text(max_size=10), st.text(max_size=10))
def test_cleaning_twice_changes_nothing(start, end):
    cleaned = clean_label(f"{start}e{end}")
    assert clean_label(cleaned) == cleaned


@pytest.mark.parametrize("label", ["\u200b", "\u2060 \ufeff", "\u3164", "\u2800", "\xad", "\x07", "\ufe0f"])
def test_an_invisible_label_is_refused(label):
    with pytest.raises(FewclipError, match="invisible"):
        clean_label(label)


@pytest.mark.parametrize("label", ["\u0e48", "\u093e", "\ue000", "\u2764\ufe0f", "a\u200cb"])
def test_a_lone_mark_or_symbol_is_a_label(label):
    assert clean_label(label) == label


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (7, "pass a string"),
        (b"cat", "pass a string"),
        (" ", "empty"),
        ("x" * 1001, "limit"),
        ("\udce9", "UTF-8"),
    ],
    ids=["number", "bytes", "empty", "long", "surrogate"],
)
def test_a_bad_label_is_refused(label, message):
    with pytest.raises(FewclipError, match=message):
        clean_label(label)


def test_only_a_label_that_is_its_own_name_loses_its_underscores():
    assert parse_labels(None) == {}
    assert parse_labels(["Sea_Lion-2"]) == {"Sea_Lion-2": ("Sea Lion-2",)}
    given_names = {"a_b": [], "c_d": "x_y", "e": ["f", "g", "f"]}
    assert parse_labels(given_names) == {"a_b": ("a b",), "c_d": ("x_y",), "e": ("f", "g")}


def test_a_repeated_label_is_one_class(saved):
    with pytest.warns(FewclipWarning, match="more than once"):
        assert list(parse_labels(["caf\u00e9", "dog", "cafe\u0301 "])) == ["café", "dog"]
    assert read_labels(saved(b"cat\tkitten\ncat\ttabby\n")) == {"cat": ("kitten", "tabby")}


@pytest.mark.parametrize("call", [parse_labels, check_templates])
@pytest.mark.parametrize("value", ["a {}", 7])
def test_a_list_is_needed(call, value):
    with pytest.raises(FewclipError, match="pass a list"):
        call(value)


def test_templates_need_a_place_for_the_name():
    assert check_templates(["{} {x}", "{} {x} ", "{}, {}"]) == ("{} {x}", "{}, {}")
    with pytest.raises(FewclipError, match="'a {label}' has no {}"):
        check_templates(["a {label}"])
    with pytest.raises(FewclipError, match="at least one"):
        check_templates([])


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (parse_labels, limits.MAX_CLASSES),
        (check_templates, limits.MAX_TEMPLATES),
        (lambda names: parse_labels({"a": names})["a"], limits.MAX_NAMES),
    ],
)
def test_a_limit_is_reached_and_not_passed(call, limit):
    items = [f"{{}} {n}" for n in range(limit + 1)]
    assert len(call(items[:-1])) == limit
    with pytest.raises(FewclipError, match=f"limit of {limit:,}"):
        call(items)


@pytest.mark.parametrize("how", SAVED_AS)
def test_files_read_the_same_however_they_were_saved(how, saved):
    assert list(read_labels(saved(SAVED_AS[how](LABELS))).items()) == list(CLASSES.items())
    assert read_templates(saved(SAVED_AS[how]([[template] for template in TEMPLATES]))) == TEMPLATES


def test_punctuation_in_a_label_is_kept(saved):
    path = saved(b'"label"\n"a,b"\n1,000 yen\n#1\n"Big Ben" tower\n","\n')
    assert list(read_labels(path)) == ["label", "a,b", "1,000 yen", "#1", '"Big Ben" tower', ","]


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (read_labels, b"dog\ncat,kitten\n", "line 2: .*several columns; put tabs"),
        (read_labels, b"0;cat\n", "line 1: .*several columns"),
        (read_labels, b'"cat", "kitten"\n', "line 1: .*several columns"),
        (read_labels, b"\nLabel\tName\ncat\tkitten\n", "line 2: .*heading; remove"),
        (read_labels, b"# pets\ncat\n", "line 1: .*comment; remove"),
        (read_labels, b'cat\t"a\nkitten"\n', "line 1: .*line break"),
        (read_labels, b"\n\n", "no classes"),
        (read_labels, "café\n".encode("cp1252"), "save it as plain text in UTF-8"),
        (read_labels, "猫\n".encode("shift_jis"), "UTF-8"),
        (read_labels, "cat\n".encode("utf-16-le"), "UTF-8"),
        (read_labels, "cat\n".encode("utf-16")[:-1], "UTF-8"),
        (read_labels, b"PK\x03\x04\x14\0\x06\0", "UTF-8"),
        (read_templates, b"a {}\r\n\r\na photo\r\n", "line 3: .*has no {}"),
        (read_templates, b"a {}\tthe {}\n", "line 1: .*one template a line"),
        (read_templates, b"", "no templates"),
    ],
)
def test_an_unclear_file_names_the_cause(read, data, message, saved):
    with pytest.raises(FewclipError, match=rf"list\.txt.*{message}"):
        read(saved(data))


def test_a_likely_title_gets_a_warning(saved):
    with pytest.warns(FewclipWarning, match="line 1: 'Pets' .* title"):
        assert list(read_labels(saved(b"Pets\n\ncat\tkitten\ndog\tpuppy\n"))) == ["Pets", "cat", "dog"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FewclipError, match=r"gone\.txt cannot be read"):
        read_labels(tmp_path / "gone.txt")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_a_huge_file_is_refused_without_reading_it_all(saved):
    path = saved(b"cat\n")
    os.truncate(path, 2**32)
    code = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
    code += "from fewclip.runtime.datasets.labels import read_labels; read_labels(sys.argv[1])"
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", code, path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
    assert f"FewclipError: {path} is past the limit of {limits.MAX_LIST_FILE_BYTES:,} bytes" in result.stderr


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Cat", "cat"),
        ("cats", "cat"),
        ("Boxes", "box"),
        ("batteries", "battery"),
        ("0 cat", "cat"),
        ("001.Sea_Lion", "sea lion"),
        ("sea-lion", "SeaLion"),
        ("cafe", "café"),
        ("ＯＫ", "ok"),
        ("class_1", "Class 1"),
    ],
)
def test_one_class_spelt_in_two_ways_is_noticed(one, other):
    assert lookalike_labels([one, "dog", "eel"], ["dog", other]) == [(one, other)]
    assert lookalike_labels([other], [one]) == [(other, one)]
    assert lookalike_labels([one], [one, other]) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("A+", "A-"),
        ("1 euro", "2 euro"),
        ("1.5 mm", "15 mm"),
        ("<5", ">5"),
        ("XS", "X"),
        ("かき", "かぎ"),
        ("1", "2"),
    ],
)
def test_classes_that_differ_are_left_alone(one, other):
    assert lookalike_labels([one], [other]) == []


@pytest.mark.parametrize(
    ("text", "known", "labels"),
    [
        ("0 cat\n1 sea_lion\n", [], ["cat", "sea_lion"]),
        ("0 Class 1\r\n1 Class 2\r\n", [], ["Class 1", "Class 2"]),
        ("0  a\n1  b\n2  c\n3  d\n5  e\n", [], list("abcde")),
        ("0:cat\n1:dog\n", [], ["cat", "dog"]),
        ("1. cat\n2. dog\n", [], ["cat", "dog"]),
        ("0 cat\n", [], ["cat"]),
        ("7 cat\n3 dog\n", ["cat"], ["cat", "dog"]),
        ("0\tcat\n1\tdog\n", ["cat", "dog"], ["cat", "dog"]),
        ("0\tzero\n1\tone\n", [], ["0", "1"]),
        ("0 cat\n1 dog\n", ["0 cat", "1 dog"], ["0 cat", "1 dog"]),
        ('"0 cat"\n"1 dog"\n', [], ["0 cat", "1 dog"]),
        ("1 euro\n2 euros\n", [], ["1 euro", "2 euros"]),
        ("0 defects\n1 defect\n", [], ["0 defects", "1 defect"]),
        ("1 cent\n5 dollars\n", [], ["1 cent", "5 dollars"]),
        ("7 up\ncola\n", [], ["7 up", "cola"]),
    ],
)
def test_an_index_is_no_part_of_a_label_and_a_size_is(text, known, labels, saved):
    assert list(read_labels(saved(text.encode()), known)) == labels


@pytest.mark.slow
@pytest.mark.parametrize("read", [read_labels, read_templates])
@pytest.mark.parametrize("filling", [b"x", b'""'])
def test_the_longest_quoted_cell_gets_the_length_refusal(read, filling, saved):
    path = saved(b'"' + filling * ((limits.MAX_LIST_FILE_BYTES - 2) // len(filling)) + b'"')
    tracemalloc.start()
    with pytest.raises(FewclipError, match="characters, past the limit of 1,000"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * limits.MAX_LIST_FILE_BYTES
