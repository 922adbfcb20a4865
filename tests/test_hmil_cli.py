"""Training and explaining a `whyso.hmil` model from the command line."""

import json
import sys
from pathlib import Path

import pytest
from visit_documents import RISKY_DOCUMENTS, TRAINING_DOCUMENTS, TRAINING_LABELS

pytest.importorskip("torch")

from whyso import hmil
from whyso.cli import main


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs a command in `tmp_path`, and returns its error message or else its standard output."""
    monkeypatch.chdir(tmp_path)

    def run_main(command):
        monkeypatch.setattr(sys, "argv", ["whyso", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or capsys.readouterr().out

    return run_main


def add_label(document, label):
    return {**document, "verdict": str(label)}


def test_trained_model_explains_valid_documents_and_rejects_invalid_ones(run_command):
    training_documents = map(add_label, TRAINING_DOCUMENTS, TRAINING_LABELS)
    training_lines = [json.dumps(document) for document in training_documents]
    Path("training.jsonl").write_text("\n".join(training_lines) + "\n\n", encoding="utf-16")
    risky_documents = [add_label(document, "risky") for document in RISKY_DOCUMENTS[:2]]
    Path("risky.json").write_text(json.dumps(risky_documents, indent=2))
    Path("malformed.jsonl").write_text('{"a": 1}\n\n{"a": }\n')
    Path("nested.json").write_text("[" * 100_000)

    training_output = run_command("train training.jsonl --label verdict --ignore agent --out model.npz")
    assert "Trained on 700 documents" in training_output

    reason = json.loads(run_command("reason model.npz risky.json --row 1 --json"))
    assert reason["prediction"] == "risky"
    assert hmil.load("model.npz").predict([reason["pruned"]])[0] == "risky"
    assert "goes from risky to fine" in run_command("contrast model.npz risky.json")
    assert "events[*]" in run_command("attribute model.npz risky.json --out values.csv")

    assert "line 3: It is not valid JSON" in run_command("reason model.npz malformed.jsonl")
    assert "levels deep" in run_command("reason model.npz nested.json")
