"""The command line, against the results of the Python interface."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import create_lightgbm, create_xgboost, generate_mixed_data, generate_numeric_data
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whyso
from whyso import Explainer
from whyso.cli import main
from whyso.io import reading

# The data has a column name with a space, a non-ASCII category and missing values.
FRAME, Y = generate_mixed_data()
FRAME = FRAME.rename(columns={"pay": "net pay"})
FRAME["town"] = FRAME["town"].cat.rename_categories({"town 0": "Besançon"})
FRAME.loc[::7, "net pay"] = np.nan
MODEL = create_xgboost(enable_categorical=True).fit(FRAME, Y)
CSV_TEXT = FRAME.to_csv(index=False, lineterminator="\n")
ERROR_PREFIX = "whyso: "


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs a command and returns its error message, or its output if it succeeds.

    The working directory is temporary, and contains model.json and data.csv.
    """
    monkeypatch.chdir(tmp_path)
    MODEL.save_model("model.json")
    write_text("data.csv", CSV_TEXT)

    def run_command(command):
        monkeypatch.setattr(sys, "argv", ["whyso", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or "".join(capsys.readouterr())

    return run_command


def write_text(path, text, encoding="utf-8"):
    Path(path).write_text(text, encoding)


def write_keyword_model(module_name, keyword):
    """Write a module whose function `score` returns 0.9 for an input that contains `keyword`, and 0.1 otherwise."""
    source = f"def score(inputs):\n    return [0.1 + 0.8 * ({keyword!r} in str(item)) for item in inputs]"
    write_text(f"{module_name}.py", source)


def read_output(path):
    if path.endswith(".csv"):
        return pd.read_csv(path)
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    return whyso.load(path).to_frame()


def assert_output_matches(path, explainer):
    actual = read_output(path)
    expected = explainer.attribute(FRAME).to_frame()
    assert sorted(actual.columns) == sorted(expected.columns)
    assert_allclose(actual[expected.columns], expected, atol=1e-12)


def assert_one_line_error(output, expected_text):
    assert output.startswith(ERROR_PREFIX)
    assert expected_text in output
    assert "\n" not in output


def test_demo_runs_in_subprocess(tmp_path):
    command = [sys.executable, "-m", "whyso", "demo", "--out", "new"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)

    output_directory = tmp_path / "new"
    assert process.returncode == 0
    assert b"body mass index" in process.stdout
    assert len(pd.read_csv(output_directory / "values.csv")) == 442  # the rows of the diabetes data set
    assert "What would change it" in (output_directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize("output_path", ["out.csv", "out.parquet", "out.json"])
def test_chunked_output_matches_python_result(run_command, monkeypatch, output_path):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 300)
    background = FRAME[:30]
    background.to_parquet("back[1].parquet")  # the brackets must not be read as a glob pattern

    output = run_command(f"attribute model.json data.csv --background back[1].parquet --out {output_path} --progress")

    assert "/400 " in output
    assert_output_matches(output_path, Explainer(MODEL, background))


def write_workbook_with_notes_sheet(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"Read me": ["age is in years"]}).to_excel(workbook, sheet_name="Notes")
        FRAME.to_excel(workbook, sheet_name="Data", index=False)


def write_with_irregular_spacing(path):
    text = CSV_TEXT.replace("net pay", "Net  Pay ")
    write_text(path, text.replace(",", ", "))


def write_with_unnormalized_unicode(path):
    text = normalize("NFD", CSV_TEXT)
    write_text(path, text.replace("town 1", "town\N{NO-BREAK SPACE}1"))


# A key with a suffix is the file name. The other files are named rows.csv.
FILE_WRITERS = {
    "byte-order mark": lambda path: path.write_text(CSV_TEXT, encoding="utf-8-sig", newline="\r\n"),
    "utf-16 with tabs": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "windows-1252": lambda path: write_text(path, CSV_TEXT, "cp1252"),
    "decimal commas": lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False),
    "title and blank rows": lambda path: write_text(path, f"Payroll\n\n{CSV_TEXT}  \n,,,\n"),
    "padded title": lambda path: write_text(path, f"Payroll,,,\n,,,\n{CSV_TEXT}"),
    "index, extra and order": lambda path: FRAME.iloc[:, ::-1].assign(note="x").to_csv(path, na_rep="NA"),
    "header case and spaces": write_with_irregular_spacing,
    "decomposed accents": write_with_unnormalized_unicode,
    "sheets.xlsx": write_workbook_with_notes_sheet,
    "no header": lambda path: FRAME.to_csv(path, index=False, header=False),
    "rows.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, double_precision=15),
    "rows.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "rows.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2),
}


@pytest.mark.parametrize("variant", FILE_WRITERS)
def test_input_format_does_not_change_values(run_command, variant):
    path = Path(variant if "." in variant else "rows.csv")
    FILE_WRITERS[variant](path)
    assert "Wrote 400 rows" in run_command(f"attribute model.json {path} --out out.csv")
    assert_output_matches("out.csv", Explainer(MODEL))


@pytest.mark.parametrize("misspelling", ["BESANÇON", "Besançon."])
def test_misspelled_category_is_error_but_new_category_is_accepted(run_command, misspelling):
    create_lightgbm().fit(FRAME, Y).booster_.save_model("model.txt")

    write_text("data.csv", CSV_TEXT.replace("Besançon", misspelling, 1))
    error = run_command("attribute model.txt data.csv")
    assert f"'town' holds '{misspelling}', but the model knows 'Besançon'" in error

    write_text("data.csv", CSV_TEXT.replace("Besançon", "Elsewhere", 1))
    assert "400 rows" in run_command("attribute model.txt data.csv")


@pytest.mark.parametrize("command", ["attribute", "interactions", "reason", "contrast", "report"])
def test_table_commands_take_text_format_options(run_command, command):
    FRAME[:2].to_csv("custom.csv", sep="!", decimal=",", index=False, encoding="mac_roman")
    options = "--encoding mac_roman --delimiter ! --decimal , --header"

    assert run_command(f"{command} model.json custom.csv").startswith(ERROR_PREFIX)
    output = run_command(f"{command} model.json custom.csv --background custom.csv {options}")
    assert not output.startswith(ERROR_PREFIX)


def test_lightgbm_file_matches_categories_and_names_with_spaces(run_command):
    model = create_lightgbm().fit(FRAME, Y)
    model.booster_.save_model("model.txt")
    run_command("attribute model.txt data.csv --out out.csv")
    assert_output_matches("out.csv", Explainer(model))


def test_pickled_pipeline_requires_trust_option(run_command):
    preprocessor = make_column_transformer((OneHotEncoder(), ["town", "job"]), remainder="passthrough")
    model = make_pipeline(preprocessor, create_xgboost()).fit(FRAME, Y)
    Path("model.pkl").write_bytes(pickle.dumps(model))

    assert "--trust-pickle" in run_command("attribute model.pkl data.csv")
    run_command("attribute model.pkl data.csv --trust-pickle --out out.csv")
    assert_output_matches("out.csv", Explainer(model))


def test_skops_file_loads_without_trust_option(run_command):
    skops_io = pytest.importorskip("skops.io")
    rows = FRAME[["age", "net pay"]].fillna(0)
    model = Ridge().fit(rows, Y)
    skops_io.dump(model, "model.skops")
    rows.to_csv("rows.csv", index=False)

    run_command("attribute model.skops rows.csv --background rows.csv --out out.csv")

    expected = (rows - rows.mean()) * model.coef_
    assert_allclose(pd.read_csv("out.csv")[rows.columns], expected, atol=1e-9)


def test_function_is_imported_by_name(run_command):
    write_text("scoring.py", "def score(rows):\n    return 2 * rows['age']\n")
    FRAME[:3].to_csv("rows.csv", index=False)

    run_command("attribute scoring:score rows.csv --background data.csv --out out.csv")

    expected = 2 * (FRAME["age"][:3] - FRAME["age"].mean())
    assert_allclose(pd.read_csv("out.csv")["age"], expected)


def test_saved_proxy_is_accepted_as_model(run_command):
    proxy = whyso.surrogates.TreeProxy.fit(MODEL, FRAME)
    proxy.save("proxy.json")
    assert "explains a proxy" in run_command("attribute proxy.json data.csv --out out.csv")
    assert_output_matches("out.csv", Explainer(proxy))


def test_booster_with_linear_leaves_is_explained_as_black_box(run_command):
    x, y = generate_numeric_data(60)
    model = create_lightgbm(linear_tree=True).fit(x, y)
    model.booster_.save_model("linear.txt")
    np.save("rows.npy", x)

    assert "needs a background" in run_command("attribute linear.txt rows.npy")
    run_command("attribute linear.txt rows.npy --background rows.npy --out out.csv")

    expected = Explainer(model, x).attribute(x).values[..., 0]
    assert_allclose(pd.read_csv("out.csv").iloc[:, :4], expected, atol=1e-9)


def test_csv_output_preserves_ids_and_escapes_formulas(run_command):
    x, y = generate_numeric_data(3)
    frame = pd.DataFrame(x, columns=["=cmd()", "b'; --", 'c"', "d"])
    create_xgboost().fit(frame, y).save_model("special.json")
    frame.assign(key=["007", "@sum(1)", "NA"]).to_csv("special.csv", index=False)

    run_command("attribute special.json special.csv --id key --out out.csv")

    output = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert list(output.columns) == ["key", "'=cmd()", "b'; --", 'c"', "d", "base", "prediction"]
    assert output["key"].tolist() == ["007", "'@sum(1)", "NA"]


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("", "is empty"),
        ("age,town,job\n1,town 1,cook\n", "lacks columns that the model has: 'net pay'"),
        ("age,town,net pay,job,age\n1,town 1,2,cook,3\n", "repeated names: 'age'"),
        (
            "age,town,net pay,job\n1,town 1,2,cook\nold,town 1,2,cook\n",
            "'age' must hold numbers, but it holds the text 'old'",
        ),
        ("age,town,net pay,job\n1,town 1,2,cook\n1,town 1\n" + "1,town 1,2,cook\n" * 9, "number of cells"),
        ("age,town,net pay,job\n" + "1,town 1,2,cook\n" * 9 + "1,town 1,2", "number of cells"),
        ("age,town,net pay,job\n1,毙敷侯辫毙敷侯辫毙,2,cook\n", "毙敷侯辫"),
        ("age;town;net pay;job\n1;town 1;1.234;cook\n", "'1.234', whose mark"),
        ("age;town;net pay;job\n1,5;town 1;0.25;cook\n", "both decimal commas and decimal points"),
    ],
)
def test_invalid_input_gives_one_line_error_and_preserves_output_file(run_command, tmp_path, content, expected_text):
    write_text("invalid.csv", content)
    write_text("out.csv", "previous content")

    error = run_command("attribute model.json invalid.csv --out out.csv")

    assert_one_line_error(error, expected_text)
    assert Path("out.csv").read_text() == "previous content"
    assert not list(tmp_path.glob(".whyso*"))  # no temporary directory remains


def test_reason_and_contrast_print_conditions(run_command):
    y = (FRAME["age"] > 40) & (FRAME["job"] == "007")
    model = create_xgboost("Classifier", enable_categorical=True).fit(FRAME, y)
    model.save_model("rule.json")
    row_index = int(model.predict(FRAME).argmax())

    reason_lines = run_command(f"reason rule.json data.csv --row {row_index}").splitlines()
    assert reason_lines[:3] == ["The prediction is 1 whenever:", "  age >= 41 or missing", "  job = 007"]

    contrast = json.loads(run_command(f"contrast rule.json data.csv --row {row_index} --frozen job --json"))
    assert contrast["outcome"] == 0
    assert contrast["conditions"] == [f"age goes from {FRAME['age'][row_index]} to 40"]

    assert "no row 400" in run_command("reason rule.json data.csv --row 400")


def test_text_command_explains_text_and_conversation_files(run_command):
    write_keyword_model("judge", "café")
    write_text("review.txt", "a fine café indeed", "utf-16")
    conversation = [{"role": "user", "content": "hi"}, {"role": "user", "content": "a café"}]
    write_text("chat.json", json.dumps(conversation))

    assert "with 1 of 4 parts:\n  café" in run_command("text judge:score --file review.txt --verb reason")
    assert "user: a café  +0.8" in run_command("text judge:score --file chat.json")
    assert "At most 16 calls" in run_command("text judge:score --file review.txt --cost")


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("review.txt", "Gießen Köln"), ("chat.json", '[{"role": "user", "content": "Gießen Köln"}]')],
    ids=["text", "conversation"],
)
def test_text_command_takes_encoding(run_command, file_name, content):
    write_text("length_model.py", "def score(inputs):\n    return [len(str(item)) for item in inputs]")
    write_text(file_name, content, "mac_roman")

    output = run_command(f"text length_model:score --file {file_name} --encoding mac_roman")

    assert not output.startswith(ERROR_PREFIX)
    assert "Köln" in output


def test_train_command_takes_encoding(run_command):
    pytest.importorskip("torch")
    write_text("documents.jsonl", '{"x": 1, "größe": "a"}\n{"x": 2, "größe": "b"}\n' * 5, "mac_roman")
    output = run_command("train documents.jsonl --label größe --out model.npz --encoding mac_roman")
    assert "Trained on 10 documents" in output


def test_json_output_has_values_and_ids(run_command):
    rows = FRAME[:3]
    rows.assign(key=["007", "b", "c"]).to_csv("rows.csv", index=False)
    explainer = Explainer(MODEL)

    attribution = json.loads(run_command("attribute model.json rows.csv --id key --json"))
    assert attribution["ids"] == {"key": ["007", "b", "c"]}
    assert_allclose(attribution["values"], explainer.attribute(rows).values, atol=1e-12)

    interactions = json.loads(run_command("interactions model.json rows.csv --json"))
    assert_allclose(interactions["values"], explainer.interactions(rows).values, atol=1e-12)

    contrast = json.loads(run_command("contrast model.json rows.csv --id key --row 1 --json"))
    assert contrast["ids"] == {"key": "b"}
    assert list(contrast["witness"]) == list(FRAME.columns)


@pytest.mark.parametrize(("command", "options"), [("reason", "--all"), ("interactions", ""), ("attribute", "--top 1")])
def test_long_format_output_has_ids_and_row_indices(run_command, command, options):
    FRAME[:3].assign(key=["007", "b", "c"]).to_csv("rows.csv", index=False)

    run_command(f"{command} model.json rows.csv --id key {options} --out out.csv")

    identifiers = pd.read_csv("out.csv", dtype=str)[["key", "row"]].drop_duplicates()
    assert identifiers.values.tolist() == [["007", "0"], ["b", "1"], ["c", "2"]]


def test_commands_accept_files_of_documents_and_texts(run_command):
    write_keyword_model("color_model", "red")
    write_text("cars.jsonl", '{"key": "red", "a": "red", "b": 1}\n{"key": "x", "a": "blue", "b": ["red"]}')
    write_text("notes.json", '["a red car", "blue"]')

    run_command("reason color_model:score cars.jsonl --all --id key --out out.csv")
    assert pd.read_csv("out.csv")[["key", "players"]].values.tolist() == [["red", "a"], ["x", "b; b[0]"]]

    run_command("attribute color_model:score notes.json --out out.json")
    assert whyso.load("out.json")[0].top(1)[0].player == "red"
    plot_data = json.loads(run_command("plot out.json text --row 0 --json"))
    assert plot_data["pieces"][2][0] == "red"

    assert "Wrote" in run_command("report color_model:score cars.jsonl --id key")
    assert "key x" in Path("report.html").read_text("utf-8")


def test_saved_fitted_configuration_reproduces_result(run_command):
    write_text("groups.tsv", "town\tplace\njob\tplace\n")
    config = {"type": "knn", "share": 0.1, "filters": {"max_count": 2}, "processing": {"grouping": "groups.tsv"}}
    write_text("config.json", json.dumps(config), "utf-8-sig")

    fit_options = "--config config.json --background data.csv --save-fitted fitted.json"
    run_command(f"attribute model.json data.csv {fit_options} --out first.csv")
    run_command("attribute model.json data.csv --config fitted.json --out second.csv")

    expected = whyso.configure(MODEL, "config.json", FRAME).contributors(FRAME)
    for output_path in ("first.csv", "second.csv"):
        actual = pd.read_csv(output_path)
        assert actual["player"].tolist() == expected["player"].tolist()
        assert "place" in set(actual["player"])
        assert_allclose(actual["contribution"], expected["contribution"], atol=1e-9)


def test_top_contributors_are_printed_or_written(run_command):
    columns = ["row", "player"]
    expected = Explainer(MODEL).attribute(FRAME).contributors(2)[columns].to_dict("list")

    assert "770 more lines" in run_command("attribute model.json data.csv --top 2")

    printed_result = json.loads(run_command("attribute model.json data.csv --top 2 --json"))
    assert pd.DataFrame(printed_result["contributors"])[columns].to_dict("list") == expected

    run_command("attribute model.json data.csv --top 2 --out top.json")
    assert pd.read_json("top.json")[columns].to_dict("list") == expected


def test_streamed_summary_of_large_file_matches_in_memory_summary(run_command, monkeypatch):
    monkeypatch.setattr(sys.modules["whyso.cli.tables"], "_MAX_ROWS_IN_MEMORY", 100)
    actual_lines = run_command("attribute model.json data.csv").splitlines()
    expected_lines = repr(Explainer(MODEL).attribute(FRAME)).splitlines()
    assert actual_lines[2:] == expected_lines[2:]


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [("attribute model.json", "Missing argument"), ("reason model.json data.csv --row x", "--row")],
)
def test_usage_error_is_one_line(run_command, command, expected_text):
    assert_one_line_error(run_command(command), expected_text)


def test_exception_in_model_is_one_line(run_command):
    write_text("broken.py", "def score(rows):\n    return 1 / 0\n")
    error = run_command("attribute broken:score data.csv --background data.csv")
    assert_one_line_error(error, "ZeroDivisionError")


def test_empty_command_line_lists_commands(run_command):
    assert "contrast" in run_command("")


def test_invalid_paths_are_reported(run_command):
    assert "one of the inputs" in run_command("attribute model.json data.csv --out ./data.csv")
    assert "one of the inputs" in run_command("report model.json data.csv --groups groups.html --out groups.html")
    assert "must end in" in run_command("attribute model.json data.csv --out out.txt")
    assert "No such file" in run_command("attribute model.json nothing.csv")
    assert "No such file" in run_command("attribute model.json data.csv --out nowhere/out.csv")
