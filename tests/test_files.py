"""Reading of table files that pandas, spreadsheets and databases write, in several locales."""

import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from whyso import WhysoError
from whyso.io import delimited, documents, text_table
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.reading import TableFile
from whyso.io.text_table import TextFormat

ROW_COUNT = 20
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 3)).round(2), columns=["a", "b", "c"])
SCHEMA = ExpectedSchema(list(NUMBERS))
CSV_TEXT = NUMBERS.to_csv(index=False)


@pytest.fixture
def read_file(tmp_path):
    """A function that writes text or bytes to a file, and reads that file as a table."""

    def read_file(content, schema=None, name="rows.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TableFile(path, schema, TextFormat(**options)).read_all()

    return read_file


@pytest.fixture
def minimal_batch_sizes(monkeypatch):
    """Make the readers process even a small file in many batches."""
    monkeypatch.setattr(text_table, "_BATCH_CELLS", 1)
    monkeypatch.setattr(text_table, "_MIN_BATCH_ROWS", 1)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "_BLOCK_LINES", 4)
    monkeypatch.setattr(documents, "_BLOCK_CHARACTERS", 1)


def replace_nan_with_none(cells):
    return [None if pd.isna(cell) else cell for cell in cells]


def get_cells(table, column_index):
    return replace_nan_with_none(table.get_column(column_index).tolist())


def format_category_rows(categories):
    return "".join(f"{category},2\n" for category in categories)


EXPORTS = {
    "semicolons and decimal commas": NUMBERS.to_csv(index=False, sep=";", decimal=","),
    "tabs and decimal commas": NUMBERS.to_csv(index=False, sep="\t", decimal=","),
    "quoted decimal commas": NUMBERS.to_csv(index=False, decimal=","),
    "pipes": NUMBERS.to_csv(index=False, sep="|"),
    "every cell quoted": NUMBERS.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "row names without a header cell": NUMBERS.to_csv(sep="\t", index_label=False),
    "a delimiter after each data row": "a,b,c\n" + NUMBERS.to_csv(index=False, header=False).replace("\n", ",\n"),
    "a delimiter after the header": CSV_TEXT.replace("\n", ",\n", 1),
    "a row count": CSV_TEXT + "\n(20 rows affected)\n\nCompletion time: 2020-01-01T10:00:00\n",
    "a delimiter hint": "sep=;\n" + NUMBERS.to_csv(index=False, sep=";"),
    "padding rows below an index": NUMBERS.to_csv() + ",,,\n,,,\n",
    "padding rows after a blank line": CSV_TEXT + "\n,,\n,,\n",
    "carriage returns": CSV_TEXT.replace("\n", "\r"),
    "a byte order mark": "\ufeff" + CSV_TEXT,
    "UTF-16 without a byte order mark": CSV_TEXT.encode("utf-16-le"),
}


@pytest.mark.parametrize("schema", [SCHEMA, None], ids=["named", "unnamed"])
@pytest.mark.parametrize("variant", EXPORTS)
def test_export_variants_give_same_table(read_file, variant, schema):
    table = read_file(EXPORTS[variant], schema)
    assert table.names == ("a", "b", "c")
    assert_array_equal(table.to_matrix(), NUMBERS)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("decimal", ".,")
def test_file_without_header_keeps_first_row(read_file, delimiter, decimal):
    table = read_file(NUMBERS.to_csv(index=False, header=False, sep=delimiter, decimal=decimal))
    assert_array_equal(table.to_matrix(), NUMBERS)


@pytest.mark.parametrize("marker", ["", "NA", "\\N", "NULL", "#N/A", " ? "])
@pytest.mark.parametrize("row_index", [0, 7, 19])
def test_row_of_missing_values_is_kept(read_file, marker, row_index, minimal_batch_sizes):
    frame = NUMBERS.copy()
    frame.iloc[row_index] = np.nan
    table = read_file(frame.to_csv(index=False, na_rep=marker), SCHEMA)
    assert_array_equal(table.to_matrix(), frame)


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
@pytest.mark.parametrize("blank_count", [2, 12])
def test_trailing_blank_rows_require_blank_rows_option(read_file, minimal_batch_sizes, blank_count, line_end):
    frame = NUMBERS.reindex(range(ROW_COUNT + blank_count))
    content = frame.assign(target=frame["a"]).to_csv(index=False, lineterminator=line_end)
    with pytest.raises(WhysoError, match=r"empty in data rows 21, 22.*padding.*--blank-rows keep"):
        read_file(content, SCHEMA)
    assert_array_equal(read_file(content, SCHEMA, blank_rows="keep").to_matrix(), frame)
    assert_array_equal(read_file(content, SCHEMA, blank_rows="skip").to_matrix(), NUMBERS)


def test_trailing_missing_rows_with_index_are_kept(read_file):
    frame = NUMBERS.reindex(range(ROW_COUNT + 3))
    assert_array_equal(read_file(frame.to_csv(), SCHEMA).to_matrix(), frame)


@pytest.mark.parametrize("id_columns", [["key"], []], ids=["declared", "first column"])
def test_trailing_blank_rows_are_skipped_if_all_other_rows_have_ids(read_file, minimal_batch_sizes, id_columns):
    schema = ExpectedSchema(list(NUMBERS), passthrough_columns=id_columns)
    content = NUMBERS.to_csv(index_label="key") + ",,,\n" * 9
    assert len(read_file(content, schema)) == ROW_COUNT
    content_with_missing_id = content.replace("\n7,", "\n,")
    with pytest.raises(WhysoError, match="--blank-rows"):
        read_file(content_with_missing_id, schema)


def test_empty_line_in_single_column_file_is_missing_value(read_file):
    content = 'a\n1\n\n""\n2\n'
    assert get_cells(read_file(content), 0) == [1, None, None, 2]
    with pytest.raises(WhysoError, match=r"data rows 5 .*--blank-rows"):
        read_file(content + "\n")
    assert get_cells(read_file(content + "\n", blank_rows="keep"), 0) == [1, None, None, 2, None]


def test_blank_spreadsheet_row_is_skipped_only_if_it_lacks_id(tmp_path):
    path = tmp_path / "rows.xlsx"
    frame = NUMBERS.copy()
    frame.iloc[3] = np.nan
    frame.to_excel(path, index=False)
    assert_array_equal(TableFile(path, SCHEMA).read_all().to_matrix(), frame)

    frame.assign(note=frame["a"]).to_excel(path, index=False)
    with pytest.raises(WhysoError, match=r"data rows 4 .*--blank-rows"):
        TableFile(path, SCHEMA).read_all()

    ids = frame.index.where(frame["a"].notna())
    frame.set_axis(ids).to_excel(path, index_label="key")
    assert_array_equal(TableFile(path, SCHEMA).read_all().to_matrix(), frame.dropna())


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!"])
def test_excel_error_value_raises_only_in_model_column(tmp_path, error):
    path = tmp_path / "rows.xlsx"
    frame = pd.DataFrame({"a": [1, "#N/A", 3], "b": [1, 2, error]})
    frame.to_excel(path, index=False, startrow=2)
    with pytest.raises(WhysoError, match=f"Column 'b' holds the error {error} in row 6"):
        TableFile(path, ExpectedSchema(["a", "b"])).read_all()
    table = TableFile(path, ExpectedSchema(["a"])).read_all()
    assert get_cells(table, 0) == [1, None, 3]


SPECIAL_CHARACTER_TEXTS = st.text(st.sampled_from(list("ab'\",;\t \n07\\é東")), min_size=1, max_size=6)
# Type inference would convert these to missing values, numbers, times, dates, booleans or UUIDs.
CONVERTIBLE_TEXTS = st.sampled_from(
    ["NA", "None", "007", "1.10", "08:30", "2020-01-02", "true", "AAAAAAAA-BBBB-4CCC-8DDD-000000000001"]
)
TEXTS = SPECIAL_CHARACTER_TEXTS | CONVERTIBLE_TEXTS


@settings(max_examples=60)
@given(
    st.lists(st.tuples(TEXTS, TEXTS, TEXTS, st.floats(allow_infinity=False)), min_size=1, max_size=8),
    st.sampled_from([",", ";", "\t", "json"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_ids_categories_and_numbers_round_trip(tmp_path_factory, rows, file_format, encoding):
    frame = pd.DataFrame(rows, columns=["id", "label", "hashed", "x"])
    directory = tmp_path_factory.mktemp("files")
    if file_format == "json":
        path = directory / "rows.jsonl"
        lines = [json.dumps(record) for record in frame.to_dict("records")]
        path.write_text("\n".join(lines), encoding)
    else:
        path = directory / "rows.csv"
        frame.to_csv(path, sep=file_format, index=False, encoding=encoding)
    # A model that hashes a column does not store its categories.
    categories = {0: list(frame["label"]), 1: ()}
    schema = ExpectedSchema(["label", "hashed", "x"], categories, passthrough_columns=["id"])

    table = TableFile(path, schema, TextFormat(decimal=".")).read_all()

    for column_index in range(3):
        assert get_cells(table, column_index) == frame.iloc[:, column_index].tolist()
    assert_array_equal(table.get_column(3), frame["x"])


CATEGORIES_BY_CODE_PAGE = {
    "cp1250": ["Łódź", "Kraków", "Gdańsk"],
    "cp1251": ["Москва", "Казань", "Омск"],
    "cp1252": ["Genève", "São Paulo", "Århus"],
    "mac_roman": ["Köln", "München", "Gießen"],
    "cp932": ["東京", "大阪", "名古屋"],
}


@pytest.mark.parametrize("code_page", CATEGORIES_BY_CODE_PAGE)
def test_model_categories_confirm_detected_code_page(read_file, code_page):
    categories = CATEGORIES_BY_CODE_PAGE[code_page]
    text = "town,x\n" + "plain,1\n" * 20_000 + format_category_rows(categories)
    table = read_file(text.encode(code_page), ExpectedSchema(["town", "x"], {0: categories}))
    assert get_cells(table, 0)[-3:] == categories


@pytest.mark.parametrize("code_page", CATEGORIES_BY_CODE_PAGE)
@pytest.mark.parametrize("model_categories", [["Oslo"], ()], ids=["other categories", "hashed categories"])
def test_unconfirmed_code_page_requires_encoding_option(read_file, code_page, model_categories):
    categories = CATEGORIES_BY_CODE_PAGE[code_page]
    content = f"town,x\n{format_category_rows(categories)}".encode(code_page)
    schema = ExpectedSchema(["town", "x"], {0: model_categories})
    with pytest.raises(WhysoError, match=r"Column 'town' holds '.+' if the encoding is .* --encoding"):
        read_file(content, schema)
    assert get_cells(read_file(content, schema, encoding=code_page), 0) == categories
    assert len(read_file(content, ExpectedSchema(["x"]))) == 3  # a column that is not read may hold any bytes


@pytest.mark.parametrize("code_page", CATEGORIES_BY_CODE_PAGE)
def test_ids_accept_unconfirmed_code_page_only_if_it_is_cp1252(read_file, code_page):
    ids = CATEGORIES_BY_CODE_PAGE[code_page]
    content = f"id,x\n{format_category_rows(ids)}".encode(code_page)
    schema = ExpectedSchema(["x"], passthrough_columns=["id"])
    if code_page == "cp1252":
        assert get_cells(read_file(content, schema), 0) == ids
    else:
        with pytest.raises(WhysoError, match="--encoding"):
            read_file(content, schema)


@pytest.mark.parametrize("text", ["\x1b[32mKöln\x1b[0m", "Köln\0\0", "毙敷侯辫", "Ã©"])
@pytest.mark.parametrize("padding", ["", " "])
def test_valid_utf8_is_always_decoded_as_utf8(read_file, text, padding):
    assert get_cells(read_file(f"town,x\n{text},1{padding}\n"), 0) == [text]


def test_undecodable_bytes_are_shown_in_error(read_file):
    utf8_text = "town\nKöln\n" + "Oslo\n" * 20_000
    content = utf8_text.encode() + "Århus\n".encode("cp1252")
    with pytest.raises(WhysoError, match=r"b'\\xc5rhus' are not valid utf-8"):
        read_file(content)


@pytest.mark.parametrize(
    ("cell", "category"),
    [("7", "007"), ("7.0", "7"), ("1.1", "1.10"), ("08:30:00", "08:30"), ("TRUE", "true"), ("KÃ¶ln", "Köln")],
)
def test_category_altered_by_spreadsheet_raises(read_file, cell, category):
    with pytest.raises(WhysoError, match=f"Column 'code' holds '{cell}'.* '{category}'"):
        read_file(f"code,x\n{cell},1\n", ExpectedSchema(["code", "x"], {0: [category]}))


def test_leading_spaces_are_stripped_only_if_header_has_them(read_file):
    schema = ExpectedSchema(["x", "job"], {1: ()})
    assert get_cells(read_file("x, job\n1, cook\n", schema), 1) == ["cook"]
    assert get_cells(read_file("x,job\n1, cook\n", schema), 1) == [" cook"]


@pytest.mark.parametrize(("decimal", "prices"), [(".", [500, 1.1]), (",", [500, 1100])])
def test_ambiguous_decimal_separator_requires_decimal_option(read_file, decimal, prices):
    content = "price\tcount\n500\t1\n1.100\t2\n"
    with pytest.raises(WhysoError, match=r"Column 'price' holds '1\.100'.*--decimal"):
        read_file(content)
    assert get_cells(read_file(content, decimal=decimal), 0) == prices


def test_last_row_can_determine_decimal_separator(read_file, minimal_batch_sizes):
    rows = "price;rate\n" + "1.100;2\n" * 200
    assert get_cells(read_file(rows + "7;2,5\n"), 0) == [1100] * 200 + [7]
    assert get_cells(read_file(rows + "7;2.5\n"), 0) == [1.1] * 200 + [7]
    with pytest.raises(WhysoError, match="'1,200', whose mark"):
        read_file('price,rate\n1.100,2\n"1,200",2\n')


def test_integers_stay_exact_and_hexadecimal_stays_text(read_file):
    table = read_file(f"a,b\n{2**60 + 1},0x10\n-3,0x11\n")
    assert get_cells(table, 0) == [2**60 + 1, -3]
    assert get_cells(table, 1) == ["0x10", "0x11"]


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ('1,2.5,"late, ""quoted"" text"', [1, 2.5, 'late, "quoted" text']),
        ("1.5,TRUE,x", [1.5, 1, "x"]),
        ('"1,200.5", 3 ,x', [1200.5, 3, "x"]),
        ("1.200.000,3,x", [1_200_000, 3, "x"]),
        ('NA,"2,25",x', [None, 2.25, "x"]),
        ("many,1_0,x", ["many", "1_0", "x"]),
    ],
)
def test_type_inference_covers_last_line(tmp_path, last_line, expected):
    path = tmp_path / "rows.csv"
    regular_row_count = 30_000
    path.write_text("a,b,c\n" + "7,5e-1,y\n" * regular_row_count + last_line)

    table = TableFile(path).read_all()

    assert replace_nan_with_none(table.get_row(regular_row_count)) == expected
    assert [float(cell) for cell in table.get_row(0)[:2]] == [7, 0.5]


@pytest.mark.parametrize("column_names", [[2022, 2023, 2024], [3, 1, 2], [400.5, 410.5, 425.0]])
def test_ambiguous_numeric_first_row_requires_header_option(read_file, column_names):
    content = NUMBERS.set_axis(column_names, axis=1).to_csv(index=False)
    with pytest.raises(WhysoError, match=r"may be a header or data.*--header"):
        read_file(content)
    assert len(read_file(content, header=True)) == ROW_COUNT
    assert len(read_file(content, header=False)) == ROW_COUNT + 1
    schema = ExpectedSchema([str(name) for name in column_names])
    assert len(read_file(content, schema)) == ROW_COUNT


def test_range_index_header_is_detected_unless_data_is_binary(read_file):
    content = NUMBERS.set_axis(range(3), axis=1).to_csv(index=False)
    assert_array_equal(read_file(content).to_matrix(), NUMBERS)
    with pytest.raises(WhysoError, match="--header"):
        read_file("0,1\n1,1\n0,0\n1,0\n")


@pytest.mark.parametrize(("line", "first_cell"), [("1.5,,", 1.5), (",,", np.nan), ("NA,NA,NA", np.nan)])
def test_first_row_with_missing_values_is_data(read_file, line, first_cell):
    table = read_file(f"{line}\n2.5,3,4\n")
    assert_array_equal(table.to_matrix(), [[first_cell, np.nan, np.nan], [2.5, 3, 4]])


@pytest.mark.parametrize(
    ("content", "error_pattern"),
    [
        (CSV_TEXT + "Source: the census\n", "Row 22 .* 1, and not 3.*Source: the census"),
        (CSV_TEXT + "1,2,3,4\n", "Row 22 .* 4, and not 3"),
        ('a,b,c\n1,2,3\n4,"5,6\n7,8,9\n', "another number of cells"),
        ("id,a,b,c\n1,5,6,7,\n2,5,6,7,\n3,5,6,7,\n", "row number or each row ends with a delimiter"),
        ("\n \n", "is empty"),
    ],
)
def test_malformed_csv_raises(read_file, content, error_pattern):
    with pytest.raises(WhysoError, match=error_pattern):
        read_file(content, SCHEMA)


@pytest.mark.parametrize("row_count", [2, 500_000])
def test_unterminated_quote_raises(read_file, row_count):
    with pytest.raises(WhysoError, match=r"quote.*never closed"):
        read_file('a,note\n1,fine\n2,"open\n' + "3,fine\n" * row_count, ExpectedSchema(["a"]))


@pytest.mark.parametrize("content", ["a,b,c", "a,b,c\n", "a,b,c\n\n"])
def test_header_only_file_gives_empty_table(read_file, content):
    table = read_file(content, SCHEMA)
    assert len(table) == 0
    assert table.names == ("a", "b", "c")


def test_truncated_gzip_file_raises(read_file):
    archive = gzip.compress(CSV_TEXT.encode())
    assert len(read_file(archive, name="rows.CSV.GZ")) == ROW_COUNT
    with pytest.raises(WhysoError, match="Cannot read"):
        read_file(archive[:-20], name="rows.csv.gz")


@pytest.mark.parametrize(
    ("option", "value"),
    [("delimiter", ";;"), ("decimal", "'"), ("encoding", "klingon"), ("encoding", "hex"), ("header", "yes")],
)
def test_invalid_format_option_is_named_in_error(option, value):
    with pytest.raises(WhysoError, match=option):
        TextFormat(**{option: value})


def test_delimiter_option_accepts_space_and_tab(read_file):
    assert_array_equal(read_file(CSV_TEXT.replace(",", " "), delimiter=" ").to_matrix(), NUMBERS)
    assert_array_equal(read_file(CSV_TEXT.replace(",", "\t"), delimiter="tab").to_matrix(), NUMBERS)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_array", [False, True])
def test_wide_sparse_json_records_are_aligned_by_key(read_file, indent, is_array, minimal_batch_sizes):
    records = [{f"x{column}": column / 2 for column in range(row, 300, 30)} for row in range(30)]
    top_level_values = [records] if is_array else records
    content = "\n".join(json.dumps(value, indent=indent) for value in top_level_values)
    expected = pd.DataFrame(records)

    table = read_file(content, name="rows.json")

    assert sorted(table.names) == sorted(expected.columns)
    assert_allclose(table.to_matrix(), expected[list(table.names)])


def test_json_column_accepts_mixed_types(read_file):
    content = '{"a": 1, "A": "x"}\n{"a": true, "A": [1, "é"]}\n{"a": "2.5", "A": 3}\n{"a": null}'
    table = read_file(content, name="rows.jsonl")
    assert get_cells(table, 0) == [1, 1, 2.5, None]
    assert get_cells(table, 1) == ["x", '[1, "é"]', "3", None]


@pytest.mark.parametrize(
    ("content", "error_pattern"),
    [('{"a": 1}\n' * 9 + '{"a": }\n{"a": 1}\n', "line 10: It is not valid JSON"), ("[1, 2]", "must be a JSON object")],
)
def test_malformed_json_raises(read_file, content, error_pattern, minimal_batch_sizes):
    with pytest.raises(WhysoError, match=error_pattern):
        read_file(content, name="rows.jsonl")
