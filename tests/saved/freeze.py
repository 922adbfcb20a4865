"""Writes the frozen files with whichever whyso is on the import path. Run it from `tests/`.

    python -m saved.freeze files format-2       saved files, models and an archive, into a new directory
    python -m saved.freeze signatures CHECKOUT  the interface that the manual in CHECKOUT documents
    python -m saved.freeze seeded [NAME ...]    seeded results; all of them, or those that were changed on purpose

Never overwrite an existing `format-*` directory: users have saved files in that format.
"""

import argparse
import json
from pathlib import Path

DIRECTORY = Path(__file__).parent


def write_json_lines(path, content):
    """Write a JSON object with one line per key, so that a diff shows which entries changed."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def freeze_files(directory_name):
    from saved import files, models

    output_directory = DIRECTORY / directory_name
    output_directory.mkdir()
    expected = files.write_files(output_directory)
    expected |= models.write_hmil_models(output_directory)
    expected |= models.write_archive(output_directory)
    write_json_lines(output_directory / "expected.json", expected)


def freeze_signatures(checkout):
    from saved import signatures

    interface = signatures.describe_interface(Path(checkout))
    write_json_lines(DIRECTORY / "signatures.json", interface)


def freeze_seeded_results(*names):
    """Replace the results of the calls in `names`, or all results if there are no names."""
    from saved import seeded

    path = DIRECTORY / "seeded.json"
    results = json.loads(path.read_text()) if names else {"random stream": seeded.get_random_stream_sample()}
    for name in names or seeded.CALLS:
        results[name] = seeded.summarize_result(seeded.CALLS[name]())
    write_json_lines(path, results)


def main():
    commands = {"files": freeze_files, "signatures": freeze_signatures, "seeded": freeze_seeded_results}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    commands[options.command](*options.arguments)


if __name__ == "__main__":
    main()
